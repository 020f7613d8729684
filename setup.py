import os
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))

import native_build

INSISTS_ON_CUDA = os.environ.get("FRONTGI_CUDA") == "1"
EXTENSIONS = [Extension("frontgi_torch.libfrontgi", sources=[])]
if not (why := native_build.why_no_cuda()):
    # An nvcc may yet refuse the host's compiler or card, and the CPU library serves without it.
    EXTENSIONS.append(Extension("frontgi_torch.libfrontgi_cuda", [], optional=not INSISTS_ON_CUDA))
elif INSISTS_ON_CUDA:
    raise SystemExit(f"FRONTGI_CUDA is 1, but {why}")
else:
    print(f"The CUDA kernels are left out, because {why}.", file=sys.stderr)


class BuildLibraries(build_ext):
    def get_ext_filename(self, name: str) -> str:
        return f"{name.replace('.', '/')}.so"

    def build_extension(self, extension: Extension) -> None:
        native_build.check_prerequisites()
        library = Path(self.get_ext_fullpath(extension.name))
        is_cuda = library.stem.endswith("cuda")
        build = native_build.build_cuda_library if is_cuda else native_build.build_cpu_library
        try:
            build(library, native_build.ROOT / "build" / library.stem)
        except (subprocess.CalledProcessError, ValueError) as error:
            raise CompileError(f"{library.name} did not build: {error}") from None


setup(
    ext_modules=EXTENSIONS,
    cmdclass={"build_ext": BuildLibraries},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
