"""A program does not notice the threads and the memory that its nests run on."""

import os
import subprocess

import pytest

from lowtide.backend.support import quota
from lowtide.cli import cc
from lowtide.cli.main import main as command_line
from lowtide.frontends.c import clang

KERNEL = """
#include <math.h>
__attribute__((optnone, noinline)) int beside(int x) { return x; }
void gemm(int n, float *a, float *b, float *c) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    c[i * n + j] += a[i * n + k] * b[k * n + j];
}
void round_all(int n, double a[n][n], long whole[n][n]) {
  for (int j = 0; j < n; j++) for (int i = 0; i < n; i++)
    whole[i][j] = lrint(a[i][j]), a[i][j] = rint(a[i][j]) + nearbyint(a[i][j]);
}
void invert(int n, double a[n][n]) {
  for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) if (a[i][j] != 0) a[i][j] = 1 / a[i][j];
}
void endless(int n, float *a) { for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i] += sinf(j); }
void (*last_words)(void);
__attribute__((destructor)) static void leave(void) { if (last_words) last_words(); }"""
MAIN = """
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
static long pages(void) {
  long count;
  FILE *file = fopen("/proc/self/statm", "r");
  assert(fscanf(file, "%ld", &count) == 1);
  fclose(file);
  return count;
}
static double x[2000][2000];
static long whole[2000][2000];
static void (*gemm)(int, float *, float *, float *);
static sigjmp_buf back;
static void jump(int number) { siglongjmp(back, 1); }
static void interrupt_often(int flags) {
  static float before[N * N];
  static char stack[1 << 16];
  sigaltstack(&(stack_t){stack, 0, sizeof stack}, 0);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = jump, .sa_flags = flags}, 0);
  gemm = dlsym(library, "gemm");
  run(0);
  long size = pages();
  for (volatile int n = 0; n < 100; n++) {
    if (!sigsetjmp(back, 1)) for (ualarm(100 + 37 * n, 0);;) gemm(N, a, b, c);
    memcpy(before, c, sizeof c);
    usleep(500);
    assert(!memcmp(before, c, sizeof c));
  }
  run(0);
  assert(pages() < size + 20000);
  dlclose(library);
  while (threads() > 1) {}
}
static void last(void) { gemm(N, a, b, c); }
static void *run_often(void *out) { for (int n = 0; n < 30; n++) gemm(N, a, b, out); return 0; }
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
    "a handler jumps out": "interrupt_often(0)",
    "a handler jumps out from another stack": "interrupt_often(SA_ONSTACK)",
    "a handler jumps out of hours of work": """alarm(0); signal(SIGALRM, jump);
        if (!sigsetjmp(back, 1)) ualarm(20000, 0), ((void (*)(int, void *))dlsym(library, "endless"))(1000000, x);
        assert(threads() == 2)""",
    "rounding to whole numbers": """void (*round_all)(int, void *, void *) = dlsym(library, "round_all"); run(0);
        int modes[] = {FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST};
        for (int m = 0; m < 3; m++) {
          for (int i = 0; i < 2000; i++) for (int j = 0; j < 2000; j++) x[i][j] = 2.75;
          fesetround(modes[m]); round_all(2000, x, whole);
          for (int i = 0; i < 2000; i++) assert(x[i][i] == (m < 2 ? 4 : 6) && whole[i][i] == (m < 2 ? 2 : 3)); }""",
    "trapped exceptions": """run(0); x[5][5] = 2; feenableexcept(FE_DIVBYZERO | FE_INVALID);
        ((void (*)(int, void *))dlsym(library, "invert"))(2000, x); assert(x[5][5] == .5)""",
    "a destructor runs a nest": """gemm = dlsym(library, "gemm"); run(0);
        *(void **)dlsym(library, "last_words") = last; dlclose(library); while (threads() > 1) {}""",
    "several callers": """gemm = dlsym(library, "gemm"); run(0); pthread_t others[4];
        for (int n = 0; n < 4; n++) pthread_create(others + n, 0, run_often, x[500 * n]);
        for (int n = 0; n < 4; n++) pthread_join(others[n], 0);
        for (int n = 1; n < 4; n++) assert(!memcmp(x, x[500 * n], sizeof c))""",
    "a change of user": "run(0); assert(setuid(getuid()) == 0); run(0)",
    "fork": "run(0); int status; if (!fork()) { run(0); return threads() - 2; } wait(&status); return status != 0",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Linked by plain clang."""
    folder = tmp_path_factory.mktemp("threads")
    (folder / "kernel.c").write_text(KERNEL)
    assert cc.run(["-O2", "-fPIC", "-c", str(folder / "kernel.c"), f"--output={folder}/out.o"]) == 0
    clang.output(["-shared", "-pthread", folder / "out.o", "-lm", "-o", folder / "kernel.so"])
    return folder / "kernel.so"


@pytest.mark.parametrize("case", BODIES)
def test_a_program_behaves_as_it_would_without_them(case, library, tmp_path):
    (tmp_path / "main.c").write_text(MAIN.replace("BODY", BODIES[case]))
    clang.output([tmp_path / "main.c", "-lm", "-pthread", "-o", tmp_path / "main"])
    assert subprocess.run([tmp_path / "main", library], env={"LOWTIDE_NUM_THREADS": "2"}, timeout=30).returncode == 0


OWN_NAMES = "read open close openat mmap munmap madvise getpid syscall sched_yield sched_getaffinity sigfillset"
OWN_NAMES += " sigdelset sigaction signal aligned_alloc lowtide_enter lowtide_allocate lowtide_launch lowtide_parallel"
HOST = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in OWN_NAMES.split())
HOST += """
static _Alignas(16) char heap[1 << 16];
static unsigned long used;
void *malloc(unsigned long size) {
  if ((used += size = (size + 15) & -16) > sizeof heap) __builtin_trap();
  return heap + used - size;
}
void *calloc(unsigned long count, unsigned long size) { return malloc(count * size); }
void *realloc(void *old, unsigned long size) { __builtin_trap(); }
void free(void *old) { if (old && ((char *)old < heap || (char *)old >= heap + sizeof heap)) __builtin_trap(); }
"""


@pytest.mark.parametrize("options", [[], ["-static"]], ids=["dynamic", "static"])
def test_a_program_keeps_its_own_allocator_and_names(options, library, tmp_path):
    main = """void gemm(int, float *, float *, float *); static float a[1 << 20], c[1 << 20];
        int main(void) { a[0] = 3; gemm(300, a, a, c); gemm(1000, a, a, c); return c[0] != 18; }"""
    own = HOST[HOST.index("static") :] if options else HOST  # A static C library has some of those names in its way.
    (tmp_path / "main.c").write_text(own + main)
    inputs = [tmp_path / "main.c", library.with_name("out.o")]
    clang.output(["-w", "-fno-builtin", *options, *inputs, "-lm", "-pthread", "-o", tmp_path / "main"])
    assert subprocess.run([tmp_path / "main"], env={}, timeout=30).returncode == 0


def test_a_tensor_library_gives_results_that_the_programs_own_free_takes(tmp_path):
    (tmp_path / "model.mlir").write_text(
        """func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
          %y = arith.addf %x, %x : tensor<?xf32>
          return %y : tensor<?xf32> }"""
    )
    command_line(["compile", f"{tmp_path}/model.mlir", "-o", f"{tmp_path}/model.so"], standalone_mode=False)
    main = """#include "model.h"
        int main(void) {
          float x[1000] = {[999] = 4};
          model_twice_result0 y, z;
          if (model_twice(x, 1000, &y) || model_twice(y.data, 1000, &z)) return 1;
          int is_right = y.data[999] == 8 && z.data[999] == 16;
          free(y.data), free(z.data);
          return !is_right;
        }"""
    (tmp_path / "main.c").write_text(HOST + main)
    clang.output(["-w", "-fno-builtin", tmp_path / "main.c", tmp_path / "model.so", "-o", tmp_path / "main"])
    assert subprocess.run([tmp_path / "main"], env={}, timeout=30).returncode == 0


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}
QUOTAS = [
    ("0::/\n", {"cpu.max": "100000 100000\n"}, 1),
    ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
    ("0::/\n", {"cpu.max": "max 100000\n"}, None),
    ("0::/a/b c\n", {"a/cpu.max": "5000 10000\n", "a/b c/cpu.max": "max 100000\n"}, 1),
    ("0::/a\n", {"other/cpu.max": "5000 10000\n"}, None),
    ("5:cpuset:/x\n4:cpu,cpuacct:/docker/hidden\n0::/\n", {**V1, "cpu/cpu.cfs_quota_us": "100000\n"}, 1),
    ("1:cpu:/\n", {**V1, "cpu/cpu.cfs_quota_us": "-1\n"}, None),
    ("", {}, None),
]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_the_threads_keep_to_a_containers_quota(tmp_path, monkeypatch, fresh_caches):
    """The runtime is made to look for the files in its working folder."""
    monkeypatch.setattr(quota, "MEMBERSHIP", "groups")
    monkeypatch.setattr(quota, "MOUNTS", ".")
    (tmp_path / "kernel.c").write_text(KERNEL[: KERNEL.index("void round_all")])
    (tmp_path / "main.c").write_text(MAIN.replace("BODY", "run(0); return threads() > 1"))
    assert cc.run(["-O2", "-fPIC", "-shared", str(tmp_path / "kernel.c"), "-o", str(tmp_path / "kernel.so")]) == 0
    clang.output([tmp_path / "main.c", "-lm", "-pthread", "-o", tmp_path / "main"])
    command = [tmp_path / "main", tmp_path / "kernel.so"]
    for number, (groups, files, cpus) in enumerate(QUOTAS):
        for name, text in {"groups": groups, **files}.items():
            (file := tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        assert subprocess.run(command, cwd=tmp_path / str(number), env={}).returncode == (cpus != 1), (groups, files)
    assert subprocess.run(command, cwd=tmp_path / "0", env={"LOWTIDE_NUM_THREADS": "2"}).returncode == 1
