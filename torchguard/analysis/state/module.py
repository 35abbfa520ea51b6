"""`Module`, the input of every static check: one module with all its analyses of global state."""

from torchguard.analysis.project.import_graph import Project
from torchguard.analysis.state.changes import find_changes
from torchguard.analysis.state.frozen_flags import FrozenFlags
from torchguard.analysis.state.ownership import Ownership
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.state.restores import Restores
from torchguard.analysis.tree.outline import Outline
from torchguard.model.config import Config


class Module(ResolvedModule):
    def __init__(self, outline: Outline, project: Project, config: Config) -> None:
        super().__init__(outline, project, config)
        found = find_changes(self) if outline.complete else ()
        self.changes = sorted(found, key=lambda change: (change.site.line, change.site.node.column))
        self.ownership = Ownership(self)
        self.restores = Restores(self, self.changes)
        self.freezes = FrozenFlags(self)
