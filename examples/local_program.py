"""Goes on to one device's program, with local shapes and explicit collectives, for a back end other than XLA."""

from pathlib import Path

from jaxlib.mlir.passmanager import PassManager

import shardfold

PIPELINE = [
    "inline",
    "shardfold-propagate",
    # The rest are Shardy's own, from jaxlib.
    "func.func(sdy-insert-explicit-reshards{enable-full-version=true}, sdy-reshard-to-collectives)",
    "sdy-convert-global-to-local",
    "sdy-drop-sharding-and-mesh",
]


def main():
    module = shardfold.load(Path(__file__).with_name("mlp.mlir"))
    passes = PassManager(context=module.context)
    shardfold.add_passes(passes, ",".join(PIPELINE))
    passes.run(module.operation)
    print(module)


if __name__ == "__main__":
    main()
