"""Grad mode, autocast and the thread count that a test leaves changed."""


def test_a_mode_is_named_and_restored_and_fails_nothing(suite):
    files = {
        "test_a.py": """
            import pytest, torch
            THREADS = torch.get_num_threads()
            @pytest.fixture(autouse=True)
            def starts_clean():
                assert torch.is_grad_enabled() and torch.get_num_threads() == THREADS
                assert not torch.is_autocast_enabled("cpu")
                assert torch.get_autocast_dtype("cpu") == torch.bfloat16
            @pytest.fixture
            def careless():  # warned: leaked-mode
                torch.set_num_threads(THREADS + 1)
            @pytest.fixture
            def careful():
                with torch.no_grad():
                    yield
            def test_gradients():  # warned: leaked-mode
                torch.set_grad_enabled(False)
            def test_autocast():  # warned: leaked-mode
                torch.autocast("cpu", dtype=torch.float16).__enter__()
            def test_no_cast_weight_goes_stale():
                net = torch.nn.Linear(1, 1, bias=False)
                for value in (1, 2):
                    torch.nn.init.constant_(net.weight, value)
                    with torch.autocast("cpu"):
                        assert net(torch.ones(1, 1)).item() == value
            def test_fixtures(careless, careful):
                assert not torch.is_grad_enabled()
            @pytest.mark.torchguard_allow("leaked-mode")
            def test_allowed():
                torch.set_grad_enabled(False)
            def test_last():
                pass
        """,
        "test_b.py": """
            import pytest, torch
            @pytest.fixture(scope="session", autouse=True)
            def for_the_whole_run():
                torch.set_num_threads(5)
            @pytest.fixture(scope="class")
            def held():
                with torch.autocast("cpu"):
                    yield
            @pytest.mark.usefixtures("held")
            class TestHeld:
                @pytest.mark.parametrize("again", [0, 1])
                def test_inside(self, again):
                    assert torch.is_autocast_enabled("cpu")
            def test_ignored():  # torchguard: ignore[leaked-mode]
                torch.set_grad_enabled(False)
            def test_it_stayed():
                assert not torch.is_grad_enabled() and torch.get_num_threads() == 5
        """,
    }
    printed = suite(files).check(0).stdout
    assert "Test test_a.py::test_gradients left grad mode off, not on" in printed
    assert "torchguard: no leaks; 3 mode changes, restored\n" in printed
