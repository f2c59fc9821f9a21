from oto_tf.geo.run import workers


def test_gpus_are_shared_out_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(workers.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(workers, "_claims", [])
    assert [workers._claim(["a", "b"]) for _ in range(3)] == ["a", "b", "a"]
    workers._claims[1].release()
    assert workers._claim(["a", "b"]) == "b"
