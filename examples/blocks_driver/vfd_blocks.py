"""A whole vfd driver. A file is a folder, with one small file for each block that was written."""

import errno
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import vfd


@dataclass(frozen=True)
class BlocksDriver(vfd.Driver):
    """A folder of fixed-size blocks."""

    name: ClassVar[str] = "blocks"
    block_size: int = 65536

    def check(self, request: vfd.OpenRequest) -> None:
        # Whatever would make `open` fail is refused here, while the old data is still whole.
        if self.block_size < 1:
            raise vfd.OptionError(f"block_size={self.block_size}: must be 1 or more")
        if (
            request.mode == "w"
            and os.path.isdir(request.path)
            and not self.recognises(request.path)
        ):
            raise IsADirectoryError(errno.EISDIR, "not a folder of blocks", request.path)

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        folder = Path(request.path).absolute()
        if request.mode == "w":
            # The framework has removed what any driver recognises. An ordinary file may be left.
            folder.unlink(missing_ok=True)
        if request.mode in ("w", "x"):
            folder.mkdir()
            (folder / "block_size").write_text(str(self.block_size))
        return BlocksHandle(folder, int((folder / "block_size").read_text()))

    def local_path(self, path: str) -> str:
        return path  # This says that our paths are local, so that w clears other drivers' files.

    def recognises(self, path: str) -> bool:
        return os.path.isfile(os.path.join(path, "block_size"))

    def delete(self, path: str) -> None:
        os.stat(os.path.join(path, "block_size"))  # Never remove a folder that is not ours.
        shutil.rmtree(path)


class BlocksHandle(vfd.Handle):
    def __init__(self, folder: Path, block_size: int) -> None:
        self.folder, self.block_size = folder, block_size

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, self.block_size)
        block, count = self.folder / f"{number}.block", min(len(buffer), self.block_size - offset)
        stored = block.read_bytes() if block.exists() else b""
        buffer[:count] = stored[offset : offset + count].ljust(count, b"\0")
        return count

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        number, offset = divmod(addr, self.block_size)
        with open(os.open(self.folder / f"{number}.block", os.O_RDWR | os.O_CREAT, 0o666)) as block:
            return os.pwrite(block.fileno(), data[: self.block_size - offset], offset)

    def size(self) -> int:
        blocks = self.folder.glob("*.block")
        return max((int(b.stem) * self.block_size + b.stat().st_size for b in blocks), default=0)

    def truncate(self, size: int) -> None:
        last, length = divmod(size, self.block_size)
        for block in self.folder.glob("*.block"):
            if int(block.stem) > last:
                block.unlink()
        (self.folder / f"{last}.block").touch()
        os.truncate(self.folder / f"{last}.block", length)


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [BlocksDriver]
