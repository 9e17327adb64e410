"""A program does not notice the threads that its nests run on."""

import subprocess

import pytest

from lowtide.cli import cc
from lowtide.frontends.c import clang

KERNEL = """
__attribute__((optnone, noinline)) int beside(int x) { return x; }
void gemm(int n, float *a, float *b, float *c) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    c[i * n + j] += a[i * n + k] * b[k * n + j];
}"""
MAIN = """
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>
enum { N = 300 };
static float a[N * N], b[N * N], c[N * N];
static void *library;
static void *run(void *unused) {
  for (int i = 0; i < N * N; i++) a[i] = .1f, b[i] = .3f, c[i] = 0;
  ((void (*)(int, float *, float *, float *))dlsym(library, "gemm"))(N, a, b, c);
  for (int i = 0; i < N * N; i++) assert(c[i] == c[0]);
  return 0;
}
static int threads(void) {
  int count = -2;
  for (DIR *tasks = opendir("/proc/self/task"); readdir(tasks);) count++;
  return count;
}
int main(int count, char **words) { alarm(20); library = dlopen(words[1], RTLD_NOW); BODY; }
"""
BODIES = {
    "signals": """run(0); assert(threads() == 2); sigset_t set; int got; sigemptyset(&set); sigaddset(&set, SIGTERM);
        sigprocmask(SIG_BLOCK, &set, 0); kill(getpid(), SIGTERM); usleep(10000); sigwait(&set, &got)""",
    "rounding": "fesetround(FE_UPWARD); run(0); fesetround(FE_TONEAREST); for (int n = 0; n < 20; n++) run(0)",
    "the last thread ends": "run(0); pthread_exit(0)",
    "another thread ends": """pthread_t other; pthread_create(&other, 0, run, 0); pthread_join(other, 0);
        run(0); while (threads() != 2) {}""",
    "unloading": """for (int n = 0; n < 20; n++) { run(0); dlclose(library); while (threads() > 1) {}
        library = dlopen(words[1], RTLD_NOW); }""",
    "fork": "run(0); int status; if (!fork()) { run(0); return threads() - 2; } wait(&status); return status != 0",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Linked by plain clang."""
    folder = tmp_path_factory.mktemp("threads")
    (folder / "kernel.c").write_text(KERNEL)
    assert cc.run(["-O2", "-fPIC", "-c", str(folder / "kernel.c"), f"--output={folder}/out.o"]) == 0
    clang.output(["-shared", "-pthread", folder / "out.o", "-o", folder / "kernel.so"])
    return folder / "kernel.so"


@pytest.mark.parametrize("case", BODIES)
def test_a_program_behaves_as_it_would_without_them(case, library, tmp_path):
    (tmp_path / "main.c").write_text(MAIN.replace("BODY", BODIES[case]))
    clang.output([tmp_path / "main.c", "-lm", "-pthread", "-o", tmp_path / "main"])
    assert subprocess.run([tmp_path / "main", library], env={"LOWTIDE_NUM_THREADS": "2"}, timeout=30).returncode == 0
