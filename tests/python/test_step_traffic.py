"""What hosts send each other at the start and in a step."""

from support.command import mpirun, read_metrics, weights_digest


def test_evaluations_and_checkpoints_count_for_no_step(
    shardwright, small_bert, text_file, tmp_path
):
    job = {"model": small_bert, "data": text_file, "steps": 4, "batch_size": 8, "threads": 1}
    job |= {"launcher": mpirun(2), "env": {"SHARDWRIGHT_TEST_HOST_SIZE": "1"}}
    chores = {"eval_data": text_file, "eval_every": 2, "eval_at_start": True, "save_every": 2}
    shardwright("train", **job, out=tmp_path / "plain")
    shardwright("train", **job, **chores, out=tmp_path / "busy")
    for plain, busy in zip(
        read_metrics(tmp_path / "plain"), read_metrics(tmp_path / "busy"), strict=True
    ):
        # A rank may serve a little of its peer's next step early, and votes depend on timing.
        assert busy["messages"] < 1.3 * plain["messages"]
        assert busy["sent_bytes"] < 1.3 * plain["sent_bytes"]


def test_replicas_that_start_from_each_other(shardwright, small_bert, text_file, tmp_path):
    """The fourth gets the weights from the second, and the fifth has a round to itself."""
    job = {"model": small_bert, "data": text_file, "steps": 1, "batch_size": 20, "threads": 1}
    hosts = {"launcher": mpirun(5), "env": {"SHARDWRIGHT_TEST_HOST_SIZE": "1"}}
    shardwright("train", **job, **hosts, strategy="ddp", out=tmp_path / "five")
    shardwright("train", **job, out=tmp_path / "one")
    assert weights_digest(tmp_path / "five") == weights_digest(tmp_path / "one")
