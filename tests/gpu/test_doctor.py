def test_the_doctor_tries_every_device(on_device, machine):
    outcome = on_device("from torchguard.cli import main\nraise SystemExit(main(['doctor']))")
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    lines = [" ".join(line.split()) for line in outcome.stdout.splitlines()]
    for index, generation in enumerate(machine.generations):
        assert f"works cuda:{index}: seed() and seeded() reproduce" in lines
        if generation >= 8:
            assert f"works cuda:{index}: a blocked TF32 write changes no matrix product" in lines
