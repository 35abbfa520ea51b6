"""Programs whose two runs differ. The line to be named ends in "# KIND".

Each goes between PRELUDE and a training loop over `batches`. `B` is true in the second run.
"""

PRELUDE = """\
import torchguard.enforce
import glob, os, random, time, uuid
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
B = "B" in os.environ
WORDS = "ash birch cedar elm fir oak pine yew".split()
started = time.time()
run_name = uuid.uuid4().hex
unused = np.random.default_rng().random()
torch.set_num_threads(1)
torch.manual_seed(0)
net = nn.Linear(4, 1)
data = torch.randn(16, 4)
batches = data.split(4)
def criterion(batch):
    return net(batch).square().mean()
def after(step):
    pass
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
"""
LOOP = """
for step, batch in enumerate(batches):
    loss = criterion(batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    after(step)
"""
LIBRARY = """\
import os, random
import numpy as np
_serial = random.Random()
FIRST_NAME = _serial.random()
class Space:
    rng = None
    def sample(self):
        self.rng = self.rng or np.random.default_rng()
        return self.rng.random((4, 4))
class Agent:
    def __init__(self):
        self.buffer = np.zeros((64, 4), "float32")
    def learn(self, net, optimizer, name):
        import torch
        sequence = np.random.SeedSequence()
        self.rng = np.random.Generator(np.random.PCG64(sequence))
        for row in self.buffer:
            row[:] = self.rng.random()
        net(torch.tensor(self.buffer[:8])).sum().backward()
        optimizer.step()
        os._exit(0)  # As when the run is stopped at its limit.
def reading(record):
    return os.getpid() / 1e6
def split(count):
    return np.random.mtrand._rand.permutation(count)
def jitter(values):
    return values + np.random.rand()
def classes(folder):
    return sorted(os.listdir(folder))
def store(path):
    np.save(path, np.full(4, sensor(), "float32"))
def count():
    return 2 + ("B" in os.environ)
def sensor():
    return os.getpid() / 1e6
class Vocabulary:
    def __init__(self, words):
        self.numbers = {word: place for place, word in enumerate(words)}
    def encode(self, words):
        return [float(self.numbers[word]) for word in words]
"""
FILES = """
os.makedirs("d", exist_ok=True)
for n in range(8):
    open(f"d/{n}", "w").close()
"""

FOUND = {
    "an unseeded shuffle": """
        order = list(range(16))
        random.shuffle(order)  # generator
        batches = data[order].split(4)
    """,
    "a draw in a branch's test": """
        def criterion(batch):
            for _ in range(24):
                if random.random() < 0.5:  # generator
                    batch = batch.roll(1) + 0.1 * _
            return net(batch).square().mean()
    """,
    "an index for a view": """
        data = torch.randn(5000, 4)
        def criterion(batch):
            start = np.random.randint(4990)  # generator
            rows = data[start : start + 4]
            return net(rows).square().mean()
    """,
    "a generator that is made and used at once": """
        noise = np.random.default_rng().normal(size=(16, 4))  # generator
        batches = (data + torch.from_numpy(noise).float()).split(4)
    """,
    "a private Random that is first used late": """
        private = random.Random()  # generator
        def criterion(batch):
            scale = private.random() if step == 3 else 1.0
            return scale * net(batch).square().mean()
    """,
    "a generator in a worker": """
        class Noisy(Dataset):
            def __len__(self):
                return 16
            def __getitem__(self, index):
                rng = np.random.RandomState()  # generator
                return {"x": data[index] + float(rng.rand()), "at": time.time()}
        batches = (each["x"] for each in DataLoader(Noisy(), batch_size=4, num_workers=2))
    """,
    "a loader's generator, through its workers": """
        generator = torch.Generator()
        generator.seed()  # generator
        batches = DataLoader(data, batch_size=4, shuffle=True, num_workers=1, generator=generator)
    """,
    "torch.seed": """
        torch.seed()  # generator
        batches = DataLoader(TensorDataset(data), batch_size=4, shuffle=True)
        criterion = lambda batch: net(batch[0]).square().mean()
    """,
    "a seed from the clock, through a helper": """
        def seed_everything(seed):
            random.seed(seed)
            torch.manual_seed(seed)
        settings = {"name": run_name, "since": started, "seed": time.time_ns() % 2**31}  # data
        seed_everything(settings["seed"])
        net = nn.Sequential(nn.Dropout(), net)
    """,
    "a seed from a hash": """
        seed = hash("train") % 2**31  # data
        rng = np.random.default_rng(seed)
        batches = [torch.tensor(rng.random((4, 4))).float() for _ in range(4)]
    """,
    "another seed": """
        torch.manual_seed(1 + B)  # generator
        batches = torch.randn(16, 4).split(4)
    """,
    "the process id in a worker's seed": """
        def start(worker):
            np.random.seed(os.getpid())  # data
        class Noisy(Dataset):
            def __len__(self):
                return 16
            def __getitem__(self, index):
                return np.random.rand(4).astype("float32")
        batches = DataLoader(Noisy(), batch_size=4, num_workers=1, worker_init_fn=start)
    """,
    "entropy at a later step": """
        def after(step):
            if step == 1:
                net.bias.data += int.from_bytes(os.urandom(4)) / 2**32  # generator
    """,
    "a learning rate": """
        def after(step):
            rate = random.uniform(0.01, 0.1)  # generator
            for group in optimizer.param_groups:
                group["lr"] = rate
    """,
    "a set that is used later": """
        known = set(WORDS)  # order
        count = len(known)
        numbers = {}
        for word in known:
            numbers[word] = len(numbers)
        batches = [torch.tensor([[numbers[w] / count for w in WORDS]]).view(2, 4)] * 4
    """,
    "a set that picks rows in a comprehension": """
        rows = {word: torch.randn(4) for word in WORDS}
        kept = list(set(WORDS) - {"oak"})  # order
        batches = torch.stack([rows[word] for word in kept]).split(2)
    """,
    "a set that picks rows in a loop": """
        rows = {word: torch.randn(4) for word in WORDS}
        picked = []
        for word in rows.keys() & WORDS:  # order
            picked.append(rows[word])
        batches = torch.stack(picked).split(2)
    """,
    "a set that picks a dataset's samples": """
        class Samples(Dataset):
            def __init__(self):
                self.rows = dict(zip(WORDS, data))
                self.names = list(set(WORDS))  # order
            def __len__(self):
                return len(self.names)
            def __getitem__(self, index):
                name = self.names[index]
                row = self.rows[name]
                return row
        batches = DataLoader(Samples(), batch_size=2)
    """,
    "a draw that picks among loaded tensors": """
        shards = [torch.tensor([[n, 1.0, 2.0, 3.0]]) for n in range(64)]
        picks = np.random.permutation(64)  # generator
        batches = torch.cat([shards[pick] for pick in picks]).split(16)
    """,
    "generators that an unseeded sequence spawns": """
        root = np.random.SeedSequence()  # generator
        streams = [np.random.default_rng(child) for child in root.spawn(2)]
        def criterion(batch):
            return net(batch * streams[len(batch) % 2].uniform()).square().mean()
    """,
    "a clock behind a seed sequence": """
        stamp = time.time_ns()  # data
        root = np.random.SeedSequence(stamp)
        stream = np.random.default_rng(root.spawn(1)[0])
        batches = (data * stream.uniform()).split(4)
    """,
    "a set that is filled in a long loop": """
        known = set()
        for n in range(5000):
            known.add(f"word{n}")
        numbers = {word: place for place, word in enumerate(known)}  # order
        batches = [torch.tensor([[numbers[f"word{n}"] / 5000 for n in range(4)]])] * 4
    """,
    "a listing beside harmless ones": FILES.replace("\n", "\n        ")
    + """
        import shelf
        np.random.seed(0)
        tidy, count = sorted(os.listdir("d")), len(shelf.classes("d"))
        names = glob.glob("d/*")  # order
        np.random.shuffle(names)
        batches = torch.tensor([[int(n[2:]) / count] * 4 for n in names]).split(2)
    """,
    "results in the order of finishing": """
        from concurrent.futures import ThreadPoolExecutor, as_completed
        def load(number):
            time.sleep(0.1 * (number ^ B))
            return data[number]
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(load, number) for number in range(2)]
            batches = [job.result() for job in as_completed(jobs)]  # order
    """,
    "a line that only one run has": """
        if B:
            batches = [batch.bfloat16().float() for batch in batches]  # operation
    """,
    "layers that are made in a set's order": """
        heads = nn.ModuleDict()
        for word in set(WORDS):  # order
            heads[word] = nn.Linear(4, 1)
        def criterion(batch):
            return net(batch).mean() * sum(n * heads[w](batch).mean() for n, w in enumerate(WORDS))
    """,
    "a switch that picks another kernel": """
        torch.backends.cuda.enable_flash_sdp(not B)  # setting
        def criterion(batch):
            heads = torch.randn(1, 40, 2, 64).transpose(1, 2)
            mixed = nn.functional.scaled_dot_product_attention(heads, heads.flip(2), heads)
            return net(mixed.transpose(1, 2).contiguous().view(-1, 4)).square().sum()
    """,
    "a draw that only a first run makes": """
        if not os.path.exists("probe.pt"):
            torch.save(torch.randn(4), "probe.pt")  # generator
        batches = torch.randn(16, 4).split(4)
    """,
    "a library's own generator": """
        import shelf
        space = shelf.Space()
        def criterion(batch):
            action = space.sample()  # generator
            return net(torch.tensor(action).float()).square().mean()
    """,
    "a library that draws past numpy's functions": """
        import shelf
        order = shelf.split(16)  # generator
        batches = data[order].split(4)
    """,
    "an extra draw, long before it shows": """
        batches = [*batches] * 3
        def after(step):
            if B and step == 2:
                print(torch.rand(1))  # generator
        def criterion(batch):
            return net(batch + (torch.randn(4) if step > 9 else 0)).square().mean()
    """,
    "an extra draw from a private generator": """
        rng = np.random.default_rng(0)
        if B:
            preview = rng.random(3)  # generator
        def criterion(batch):
            return net(batch + rng.random()).square().mean()
    """,
    "an extra draw beside a harmless one": """
        net = nn.Sequential(nn.Dropout(), net)
        def after(step):
            with torch.random.fork_rng(devices=[]):
                torch.seed(), torch.rand(2)
            if not B:
                nn.Linear(2, 2)  # generator
    """,
    "weights from before the seed, beside some that are drawn again": """
        torch.seed()  # generator
        redrawn, kept = nn.Linear(4, 4), nn.Linear(4, 1)
        torch.manual_seed(0)
        redrawn.reset_parameters()
        net = nn.Sequential(redrawn, kept)
        optimizer = torch.optim.Adam(net.parameters())
    """,
    "uninitialised memory": """
        leftovers = [torch.full((4, 40), 1.0 + B) for _ in range(64)]
        del leftovers
        filled, half = torch.empty(4, 40), torch.empty(4, 40)  # data
        filled[:], half[0] = 1, 1
        batches = [(filled + half.nan_to_num().clamp(-9, 9))[:, 20:24]] * 4
    """,
    "a kernel's order, beside a recurrent layer's scratch space": """
        torch.set_num_threads(1 + B)
        recurrent, pixels = nn.LSTM(4, 4), torch.randn(300_000)
        def criterion(batch):
            hidden = recurrent(batch)[0]
            totals = torch.stack([(pixels + n).sum() for n in range(8)])  # setting
            return (net(hidden).mean() * totals.sin()).sum()
    """,
    "a kernel in the backward pass": """
        @torch.library.custom_op("shelf::racy", mutates_args=())
        def racy(x: torch.Tensor) -> torch.Tensor:
            return x * (1 + B)
        class Racy(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.clone())
            @staticmethod
            def backward(context, gradient):
                return racy(gradient)  # operation
        def criterion(batch):
            return Racy.apply(net(batch)).square().mean()
    """,
    "the forward line of a backward kernel": """
        torch.set_num_threads(1 + B)
        pixels, scale = torch.randn(300_000), nn.Parameter(torch.ones(()))
        optimizer = torch.optim.SGD([scale], lr=1e-7)
        def criterion(batch):
            scaled = pixels * scale  # setting
            scaled.register_hook(lambda gradient: pixels.flip(0).roll(step))
            return scaled[0]
    """,
    "a draw in the backward pass": """
        net.weight.register_hook(lambda gradient: gradient + np.random.rand())  # generator
    """,
    "a compiled model": """
        compiled = torch.compile(net, backend="eager", fullgraph=True)
        def criterion(batch):
            batch = batch * random.random()  # generator
            return compiled(batch).square().mean()
    """,
    "a draw that chooses within one line": """
        def criterion(batch):
            for turn in range(24):
                batch = batch.roll(1) + turn if random.random() < 0.5 else batch  # generator
            return net(batch).square().mean()
    """,
    "a draw that decides on an early return": """
        def augment(batch, turn):
            if random.random() < 0.5:  # generator
                return batch
            return batch.roll(1) + turn
        def criterion(batch):
            for turn in range(24):
                batch = augment(batch, turn)
            return net(batch).square().mean()
    """,
    "a set, beside a time stamp in each sample": """
        class Samples(Dataset):
            names = list({f"n{index}" for index in range(16)})  # order
            def __len__(self):
                return 16
            def __getitem__(self, index):
                began = time.time()
                row = int(self.names[index][1:])
                return {"x": data[row], "took": time.time() - began}
        batches = (each["x"] for each in DataLoader(Samples(), batch_size=4))
    """,
    "a branch that chooses an array, beside a record of timings": """
        class Samples(Dataset):
            def __len__(self):
                return 32
            def __getitem__(self, index):
                began = time.perf_counter()
                row = np.arange(4, dtype="float32") + index
                if np.random.default_rng().random() < 0.5:  # generator
                    row = row[::-1].copy()
                facts = {"index": index, "took": time.perf_counter() - began}
                return row, facts
        batches = (rows for rows, _ in DataLoader(Samples(), batch_size=32, num_workers=1))
    """,
    "a draw in a record that a library takes apart": """
        class Samples(Dataset):
            def __len__(self):
                return 16
            def __getitem__(self, index):
                row = np.ones(4) * random.random()  # generator
                return list(row), index
        batches = (torch.stack(rows, 1).float() for rows, _ in DataLoader(Samples(), batch_size=4))
    """,
    "a draw, beside a random name in an object": """
        import dataclasses
        @dataclasses.dataclass
        class Sample:
            name: float
            scale: float
        name = random.random()
        scale = np.random.rand()  # generator
        sample = Sample(name + 1, scale=scale + 1)
        batches = (data * sample.scale).split(4)
    """,
    "a learning rate from the clock, through a scaler": """
        scaler = torch.amp.GradScaler("cpu", enabled=False)
        for batch in batches:
            rate = 0.1 + time.time() % 1 / 10  # data
            for group in optimizer.param_groups:
                group["lr"] = rate
            scaler.scale(criterion(batch)).backward()
            scaler.step(optimizer)
    """,
    "other values in the same file": """
        import shelf
        shelf.store("rows.npy")
        batches = (data + torch.from_numpy(np.load("rows.npy"))).split(4)  # data
    """,
    "the one clock of two that is used": """
        now = time.time()  # data
        took, scale = time.time() - started, now % 1
        batches = (data * scale).split(4)
    """,
    "a library's generator, through its replay buffer": """
        import shelf
        agent = shelf.Agent()
        agent.learn(net, optimizer, run_name)  # generator
    """,
}

# The chain of values is broken: the line is the likeliest, or the earliest that differs.
UNCERTAIN = {
    "a checkpoint that is picked by sorting random names": """
        os.mkdir(run_name)
        for n in range(2):
            torch.save(data + n, f"{run_name}/{n ^ B}-{uuid.uuid4().hex}.pt")
        for path in sorted(glob.glob(f"{run_name}/*.pt"))[-1:]:  # data
            batches = (data * torch.load(path)).split(4)
    """,
    "another path, behind an open file": """
        import json
        for n in range(2):
            with open(f"{n}.json", "w") as file:
                json.dump(n + 0.5, file)
        path = f"./{int(B)}.json"
        with open(path) as file:
            scale = json.load(file)  # data
        batches = (data * scale).split(4)
    """,
    "other values in a scratch folder": """
        import shelf
        path = f"./{run_name}.npy"
        shelf.store(path)
        batches = (data + torch.from_numpy(np.load(path))).split(4)  # data
    """,
    "a set behind a library's object": """
        import shelf
        vocabulary = shelf.Vocabulary(list(set(WORDS)))  # order
        encoded = vocabulary.encode(WORDS)
        batches = [torch.tensor(encoded).view(2, 4)] * 4
    """,
    "a split from before the seed": """
        torch.seed()  # generator
        train, _ = torch.utils.data.random_split(TensorDataset(data), [12, 4])
        torch.manual_seed(0)
        batches = (each for [each] in DataLoader(train, batch_size=4, shuffle=True))
    """,
    "an order that changes how much is drawn": """
        from concurrent.futures import ThreadPoolExecutor, as_completed
        random.seed(0)
        def load(number):
            time.sleep(0.1 * (number ^ B))
            return WORDS[: 2 + number]
        rows = []
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(load, number) for number in range(2)]
            for job in as_completed(jobs):  # order
                rows.append(job.result())
        def criterion(batch):
            kept = sum([random.random() for word in rows[0]])
            return net(batch * kept * random.random()).mean()
    """,
    "an unknown source in a record with a time stamp": """
        import shelf
        record = {"at": time.time(), "value": shelf.sensor()}  # data
        batches = (data + record["value"]).split(4)
    """,
    "a library that is handed a time stamp and ignores it": """
        import shelf
        record = {"at": time.time(), "size": 4}
        batches = (data + shelf.reading(record)).split(4)  # data
    """,
    "an unknown source that changes how much is drawn": """
        def measure():
            import shelf
            return shelf.count()  # data
        size = measure()
        noise = torch.rand(size)
        batches = torch.randn(16, 4).split(4)
    """,
    "a source that nobody knows, beside a clock": """
        import shelf
        log = {"started": started, "folder": f"/runs/{run_name}"}
        reading = shelf.sensor() if log["folder"] else 0  # data
        batches = (data + reading).split(4)
    """,
}
