import kombu
import pytest


@pytest.mark.parametrize("ending", ["ack", "reject", "requeue"])
def test_a_task_that_outlives_its_connection_to_redis_does_not_end_the_worker(redis_server, ending):
    connection = kombu.Connection(redis_server.url, transport="recovery.base.compat:Transport")
    queue = connection.SimpleQueue(f"outlived-{ending}")
    queue.put("work")
    message = queue.get(timeout=60)
    connection.close()  # as Celery does before it connects again
    message.channel._disconnect_pools()  # as kombu does on each error while Redis is away
    getattr(message, ending)()
    assert message.acknowledged
