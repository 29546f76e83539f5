import os

from pi_sandbox.wire.unnamed import unnamed_file


def test_a_python_without_memfd_create_still_gets_a_file_in_memory(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(unnamed_file(), "wb") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:")
        assert not os.get_inheritable(file.fileno())
