"""Tensors through loops, branches and calls: who owns their memory, and when it is changed in place."""

import numpy as np
import pytest
from support import run_script

import lowtide

CONSTANTS = "%c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index  %c2 = arith.constant 2 : index"


def test_a_loop_that_inserts_does_not_copy_at_each_step():
    """Copying would move 10**13 bytes."""
    program = lowtide.compile(f"""func.func @main(%x: tensor<?xindex>) -> tensor<?xindex> {{
      {CONSTANTS}
      %n = tensor.dim %x, %c0 : tensor<?xindex>
      %y = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> tensor<?xindex> {{
        %rest = arith.remui %i, %c2 : index
        %is_odd = arith.cmpi eq, %rest, %c1 : index
        %u = scf.if %is_odd -> tensor<?xindex> {{
          %v = tensor.insert %i into %t[%i] : tensor<?xindex>
          scf.yield %v : tensor<?xindex>
        }} else {{ scf.yield %t : tensor<?xindex> }}
        scf.yield %u : tensor<?xindex>
      }}
      return %y : tensor<?xindex> }}""")
    x = np.zeros(1 << 21, np.int64)
    np.testing.assert_array_equal(program.main(x), np.arange(len(x)) * (np.arange(len(x)) % 2))
    assert not x.any()


def test_a_tensor_that_is_still_needed_is_not_changed(path):
    program = lowtide.compile(f"""func.func @main(%x: tensor<4xf32>, %v: f32)
        -> (tensor<4xf32>, tensor<2x2xf32>, tensor<4xf32>, tensor<4xf32>) {{
      {CONSTANTS}
      %a = arith.addf %x, %x : tensor<4xf32>
      %square = tensor.expand_shape %a [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>
      %b = tensor.insert %v into %a[%c1] : tensor<4xf32>
      return %b, %square, %b, %x : tensor<4xf32>, tensor<2x2xf32>, tensor<4xf32>, tensor<4xf32> }}""")
    results = program.main(x := np.arange(4, dtype="f"), 9)
    assert [each.ravel().tolist() for each in results] == [[0, 9, 4, 6], [0, 2, 4, 6], [0, 9, 4, 6], [0, 1, 2, 3]]
    assert not any(np.shares_memory(results[n], other) for n in range(4) for other in (x, *results[:n]))


def test_a_tensor_that_grows_until_its_data_say_stop(path):
    program = lowtide.compile(f"""func.func @main(%x: tensor<?xi32>, %limit: i32) -> tensor<?xi32> {{
      {CONSTANTS}
      %y = scf.while (%t = %x) : (tensor<?xi32>) -> tensor<?xi32> {{
        %first = tensor.extract %t[%c0] : tensor<?xi32>
        %more = arith.cmpi slt, %first, %limit : i32
        scf.condition(%more) %t : tensor<?xi32>
      }} do {{ ^bb0(%t: tensor<?xi32>):
        %twice = func.call @double(%t) : (tensor<?xi32>) -> tensor<?xi32>
        %both = tensor.concat dim(0) %twice, %t : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
        scf.yield %both : tensor<?xi32>
      }}
      return %y : tensor<?xi32> }}
    func.func private @double(%t: tensor<?xi32>) -> tensor<?xi32> {{
      %r = arith.addi %t, %t : tensor<?xi32>
      return %r : tensor<?xi32> }}""")
    assert program.main(np.ones(1, "i4"), 5).tolist() == [8, 4, 4, 2, 4, 2, 2, 1]


def test_forall_switch_and_parallel():
    program = lowtide.compile(f"""func.func @main(%x: tensor<4x2xf32>, %k: index) -> (tensor<4x2xf32>, f32) {{
      {CONSTANTS}
      %y = scf.forall (%i) in (4) shared_outs(%out = %x) -> (tensor<4x2xf32>) {{
        %row = tensor.extract_slice %x[%i, 0] [1, 2] [1, 1] : tensor<4x2xf32> to tensor<2xf32>
        %new = scf.index_switch %i -> tensor<2xf32>
          case 3 {{ %r = arith.negf %row : tensor<2xf32> scf.yield %r : tensor<2xf32> }}
          case 1 {{ %r = arith.mulf %row, %row : tensor<2xf32> scf.yield %r : tensor<2xf32> }}
          default {{ scf.yield %row : tensor<2xf32> }}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %new into %out[%i, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<4x2xf32>
        }}
      }}
      %zero = arith.constant 0.0 : f32
      %total = scf.parallel (%i) = (%c0) to (%k) step (%c1) init (%zero) -> f32 {{
        %e = tensor.extract %y[%i, %c1] : tensor<4x2xf32>
        scf.reduce(%e : f32) {{ ^bb0(%p: f32, %q: f32): %s = arith.addf %p, %q : f32 scf.reduce.return %s : f32 }}
      }}
      return %y, %total : tensor<4x2xf32>, f32 }}""")
    y, total = program.main(np.arange(8, dtype="f").reshape(4, 2), 3)
    assert (y.tolist(), total) == ([[0, 1], [4, 9], [4, 5], [-6, -7]], 15)


def test_memory_is_flat_over_many_calls_and_failures(tmp_path):
    script = '''
        import resource, numpy as np, lowtide
        main = lowtide.compile("""func.func @main(%x: tensor<?xf32>, %i: index) -> (tensor<?xf32>, f32) {
          %y = math.exp %x : tensor<?xf32>
          %e = tensor.extract %y[%i] : tensor<?xf32>
          return %y, %e : tensor<?xf32>, f32 }""").main
        def peak(rounds):
            for n in range(rounds):
                try:
                    main(np.zeros(200_000 + n, "f"), -(n % 2))
                except lowtide.Error:
                    pass
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(-peak(100) + peak(1000) < 20_000)
    '''
    assert run_script(tmp_path, script) == "True\n"


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_branch_that_is_not_taken_cannot_fail(is_taken):
    program = lowtide.compile("""func.func @main(%flag: i1) -> f32 {
      %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %far = arith.constant 1000000000 : index
      %x = scf.if %flag -> f32 { %e = tensor.extract %table[%far] : tensor<2xf32> scf.yield %e : f32 }
           else { %z = arith.constant 5.0 : f32 scf.yield %z : f32 }
      return %x : f32 }""")
    if is_taken:
        with pytest.raises(lowtide.Error, match=r"<text>:4:.*out of bounds"):
            program.main(True)
    else:
        assert program.main(False) == 5


def test_a_slice_that_would_fail_is_not_computed_ahead_of_its_branch():
    main = lowtide.compile("""func.func @main(%c: i1) -> tensor<2xf32> {
      %t = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %far = arith.constant 100000000000 : index
      %r = scf.if %c -> tensor<2xf32> {
        %s = tensor.extract_slice %t[%far] [2] [1] : tensor<2xf32> to tensor<2xf32>
        scf.yield %s : tensor<2xf32>
      } else { scf.yield %t : tensor<2xf32> }
      return %r : tensor<2xf32> }""").main
    assert main(False).tolist() == [1, 2]
    with pytest.raises(lowtide.Error, match="out of bounds"):
        main(True)
