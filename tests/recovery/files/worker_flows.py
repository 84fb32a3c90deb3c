import bide


@bide.step
def shout(file: bide.File) -> bide.File:
    with file.open() as source:
        return bide.File.save(
            f"loud {file.name}", (block.upper() for block in iter(lambda: source.read(2**20), b""))
        )


@bide.flow
def convert(file: bide.File) -> bide.File:
    return shout(file)
