"""The thread that renews claims."""

from recovery.claims import heartbeat


def test_a_renewal_ends_with_its_block_although_another_thread_has_started_a_renewer(monkeypatch):
    first, second = heartbeat._Renewer(), heartbeat._Renewer()
    monkeypatch.setattr(heartbeat, "_renewer", lambda pid: first)
    with heartbeat.every(60, lambda: True):
        assert first.held
        monkeypatch.setattr(heartbeat, "_renewer", lambda pid: second)
    assert not first.held
