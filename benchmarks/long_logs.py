"""How long `check` takes on very long logs, and in how much memory: long_logs.py [MEGABYTES]"""

import random
import sys
import tempfile
from pathlib import Path

from harness import row, slowpath, table

STEPS = 400
FILLER = ["loading", "shard", "batch", "worker", "saved", "checkpoint", "tensor", "metric", "queue", "device"]


def keras_3(rng, epoch):
    """As a terminal gets it: every update, in colour, rubbing out the one before."""
    updates = [
        f"{chr(8) * 90}\r\x1b[1m{done:3}/{STEPS}\x1b[0m \x1b[32m{'━' * (done // 20)}\x1b[0m"
        f"\x1b[37m{'━' * (20 - done // 20)}\x1b[0m \x1b[1m{(STEPS - done) // 20 or 20}s\x1b[0m "
        f"{rng.randint(49, 51)}ms/step - accuracy: {rng.random():.4f} - loss: {rng.random():.4f}"
        for done in range(1, STEPS + 1)
    ]
    return f"Epoch {epoch}/999999\n{''.join(updates)}\n"


def keras_2(rng, epoch):
    updates = [
        f"{done:3}/{STEPS} [{'=' * (done // 14):.<30}] - ETA: {STEPS - done}s - loss: {rng.random():.4f}"
        for done in range(1, STEPS)
    ]
    end = f"{STEPS}/{STEPS} [{'=' * 30}] - 20s 50ms/step - loss: {rng.random():.4f}"
    return "\n".join([f"Epoch {epoch}/999999", *updates, end, ""])


def short_epochs(rng, epoch):
    bar = f"{STEPS}/{STEPS} - 20s - {rng.randint(49, 51)}ms/step - loss: {rng.random():.4f}"
    return f"Epoch {epoch}/9999999\n{bar}\n"


def chatter(rng, epoch):
    """Lines that never repeat, which is the hard case for the search for messages."""
    lines = (" ".join(rng.choices(FILLER, k=12)) + "\n" for _ in range(100))
    return "".join(lines) + short_epochs(rng, epoch)


def one_line(rng, epoch):
    return keras_2(rng, epoch).replace("\n", " ")


def one_epoch(rng, epoch):
    """No bar ever finishes."""
    steps = range(epoch * 100, epoch * 100 + 100)
    return "".join(
        f"{done}/99999999 {'━' * 20} 9:59:59 50ms/step - loss: {rng.random():.4f}\n" for done in steps
    )


def predict_loop(rng, epoch):
    return "".join(f"1/1 [{'=' * 30}] - 0s {rng.randint(49, 51)}ms/step\n" for _ in range(100))


def write(path, piece, megabytes):
    rng, epoch = random.Random(0), 0
    with path.open("w", encoding="utf-8", newline="") as file:
        while epoch % 16 or file.tell() < megabytes * 1e6:
            epoch += 1
            file.write(piece(rng, epoch))


def main():
    largest = float(sys.argv[1]) if len(sys.argv) > 1 else 200
    sizes = [largest / 4, largest / 2, largest]
    table("Reading long logs", "Log", *(f"{size:g} MB" for size in sizes), f"Memory at {largest:g} MB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "training.log")
        for piece in (keras_3, keras_2, short_epochs, chatter, one_line, one_epoch, predict_loop):
            seconds = []
            for size in sizes:
                write(path, piece, size)
                finished = slowpath("check", path)
                if abs(finished.json["time"]["ms"] - 50) > 1:
                    sys.exit(f"{piece.__name__} was misread: {finished.json['time']}")
                seconds.append(f"{finished.seconds:.1f} s")
            row(piece.__name__, *seconds, f"{slowpath('check', path, memory=True).peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
