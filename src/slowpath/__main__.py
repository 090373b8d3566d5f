"""The entry point. It imports nothing until Ctrl-C is caught."""


def main() -> None:
    try:
        from slowpath.cli.signals import leaving_at_once

        with leaving_at_once():
            from slowpath.cli import app
        app.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
