import re
from contextlib import closing

from oto_tf.geo.run.progress import ProgressBar


def test_the_bar_shows_the_rate_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with closing(ProgressBar("[red]a.tif", 10**7, enabled=True)) as bar:
        bar.start()
        for _ in range(3):
            bar.advance(10**6)
    assert re.search(r"\[red\]a\.tif.*30%.*Mpx/s.*\d:\d\d:\d\d", capsys.readouterr().err)
