import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))

import native_build

BUILDERS = {"frontgi_torch.libfrontgi": native_build.build_cpu_library}
if native_build.find_nvcc():
    BUILDERS["frontgi_torch.libfrontgi_cuda"] = native_build.build_cuda_library


class BuildLibraries(build_ext):
    def get_ext_filename(self, name: str) -> str:
        return f"{name.replace('.', '/')}.so"

    def build_extension(self, extension: Extension) -> None:
        native_build.check_prerequisites()
        library = Path(self.get_ext_fullpath(extension.name))
        BUILDERS[extension.name](library, native_build.ROOT / "build" / library.stem)


setup(
    ext_modules=[Extension(name, sources=[]) for name in BUILDERS],
    cmdclass={"build_ext": BuildLibraries},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
