import io

from rich.console import Console
from support.reports import every_report

from slowpath.report.terminal import print_report


def test_the_ranking_of_tune_fits_80_columns_with_its_reasons():
    console = Console(file=io.StringIO(), width=80, force_terminal=True, color_system=None)
    print_report(every_report()["tune"], console)
    ranking = console.file.getvalue().split("\n\n")[1]
    assert max(map(len, ranking.splitlines())) <= 80
    words = " ".join(ranking.split())
    assert (
        "winner 20.0 2.50x 4.0e-07 1.2 MB LiteRT, 2 threads failed - - - - TensorFlow, XLA It crashed"
        in words
    )
    assert words.count("That is all.") == 9
