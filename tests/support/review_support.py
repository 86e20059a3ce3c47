"""A small listing, and ways to run the review commands on edits of it."""

import json
import os
import re
import subprocess
from pathlib import Path

from drupe.cli import main
from drupe_gen.checker.subjects import cpu_flags

ROOT = Path(__file__).parents[2]
HAS_AVX2 = {"avx2", "fma", "bmi2"} <= cpu_flags()

DOT = """\
# dot, emitted by drupe_gen.emit.kernels.gemm.emit_gemm
.text
.p2align 6
.globl dot
.hidden dot
.type dot, @function
dot:
    push rbx
    mov rbx, qword ptr [rdi]
    mov r8, qword ptr [rdi + 8]
    mov r9d, dword ptr [rdi + 16]
    vxorps xmm0, xmm0, xmm0
    vmovups ymm1, [rip + .Ldot.constant0]
    vmovups ymmword ptr [rsp - 32], ymm1
    .p2align 5
.Ldot.step:
    # two products
    vmovups ymm2, [rbx]
    vfmadd231ps ymm0, ymm2, [r8]
    vfmadd231ps ymm1, ymm2, [r8 + 32]
    add rbx, 32
    add r8, 64
    dec r9
    jnz .Ldot.step
    vaddps ymm0, ymm0, ymm1
    vmovups [r8], ymm0
    pop rbx
    vzeroupper
    ret
.size dot, . - dot
.section .rodata
.p2align 6
.Ldot.constant0: .fill 8, 4, 0x3f800000
"""
HEAD = ".intel_syntax noprefix\n"


def called(name, kernel=DOT):
    return kernel.replace("dot", name)


def swap(text, *pairs):
    """Exchanges the words of each pair, given as 'a b'."""
    table = {a: b for pair in pairs for a, b in (pair.split(), pair.split()[::-1])}
    return re.sub(r"\w+", lambda word: table.get(word[0], word[0]), text)


def write_files(folder, files):
    """`files` is one listing, or texts or bytes by path."""
    for name, content in (files if isinstance(files, dict) else {"a.S": files}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    clean = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, env=clean)


def commit():
    git("init")
    git("add", "-A")
    git("commit", "--no-gpg-sign", "-m", "Change")


class Program:
    def __init__(self, folder, capsys):
        self.folder, self._capsys, self._pairs = folder, capsys, 0

    def run(self, *arguments, status=0):
        code = main([str(argument) for argument in arguments])
        out, err = self._capsys.readouterr()
        assert code == status, out + err
        return out

    def refusal(self, *arguments):
        """The one line that the program fails with."""
        assert main([str(argument) for argument in arguments]) == 2
        out, err = self._capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        return err

    def folders(self, old, new):
        self._pairs += 1
        sides = self.folder / f"{self._pairs}/old/build", self.folder / f"{self._pairs}/new/build"
        return write_files(sides[0], old), write_files(sides[1], new)

    def kernels(self, *arguments):
        return json.loads(self.run("diff", *arguments, "--format", "json"))["kernels"]

    def changes(self, old, new, *flags):
        return self.kernels(*self.folders(old, new), *flags)

    def statuses(self, old, new):
        return {kernel["name"]: kernel["status"] for kernel in self.changes(old, new)}
