from pipeline.extension.runtime.queue import WorkQueue


def test_a_key_waits_once_and_an_urgent_one_goes_first():
    queue = WorkQueue()
    for key in "aba":
        queue.add(key)
    queue.add("late", after=3600)
    queue.add("c", after=3600)
    queue.add("c", is_urgent=True)
    assert queue.backlog() == 3
    assert [queue.take() for _ in range(3)] == ["c", "a", "b"]
    assert queue.backlog() == 0


def test_a_key_that_comes_again_during_its_work_waits_for_the_end_of_that():
    queue = WorkQueue()
    queue.add("a")
    assert queue.take() == "a"
    queue.add("a", is_urgent=True)
    queue.add("b")
    assert queue.take() == "b"
    queue.add("a", after=3600)
    queue.done("a")
    assert queue.take() == "a"


def test_a_closed_queue_says_whether_work_is_still_going_on():
    queue = WorkQueue()
    queue.add("a")
    queue.add("b")
    queue.take()
    assert not queue.close(0)
    assert queue.take() is None
    queue.done("a")
    assert queue.close(0)
