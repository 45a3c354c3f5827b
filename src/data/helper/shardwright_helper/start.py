"""What the process runs first: makes the other modules importable, and runs the job."""

import sys

PACKAGE = "shardwright_helper"


def forget_current_folder() -> None:
    """It may hold a downloaded data set, with any files. So this comes before other imports."""
    sys.path[:] = [entry for entry in sys.path if entry]
    import os

    sys.path[:] = [
        entry for entry in sys.path if not (os.path.isdir(entry) and os.path.samefile(entry, "."))
    ]


def offer_modules(sources: "dict[bytes, bytes]") -> None:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    class Importer:
        def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
            package, _dot, module = name.partition(".")
            if package != PACKAGE or (module and module.encode() not in sources):
                return None
            return ModuleSpec(name, self, is_package=not module)  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: ModuleType) -> None:
            name = module.__name__.partition(".")[2] or "__init__"
            exec(compile(sources[name.encode()], f"<{name}.py>", "exec"), vars(module))

    sys.meta_path.insert(0, Importer())


def main(sources: "dict[bytes, bytes]") -> None:
    if sys.hexversion < 0x030A0000:
        sys.exit("it is older than 3.10; set SHARDWRIGHT_PYTHON to a newer Python")
    forget_current_folder()
    offer_modules(sources)
    # Libraries import these if they can, which costs seconds and hundreds of megabytes.
    sys.modules.update(dict.fromkeys(["torch", "pandas"]))  # type: ignore[arg-type]
    from importlib import import_module

    messages = import_module(f"{PACKAGE}.channel")
    channel = messages.Channel()
    try:
        job = import_module(f"{PACKAGE}.{sys.argv[1]}")
        channel.send(b"")
        job.run(channel)
    except ModuleNotFoundError as error:
        channel.send_lack(f"the Python package {str(error.name).partition('.')[0]}")
    except messages.InputError as error:
        channel.send_error(str(error))
