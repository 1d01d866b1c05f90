// A part that fails stops neither the others nor their output, and is reported at its line in the file.
// RUN: not shardfold-opt %s --split-input-file 2>&1 | filecheck %s
// RUN: not shardfold-opt %s --split-input-file --allow-unregistered-dialect 2>&1 | filecheck %s --check-prefix=ALLOWED

// CHECK: func private @same_name()
func.func private @same_name()

// -----

// CHECK:       split_input_file.mlir:13:{{[0-9]+}}: error: {{.*}}unregistered dialect
// ALLOWED-NOT: error
// ALLOWED:     "other.op"
"other.op"() : () -> ()

// -----

// CHECK:   split_input_file.mlir:20:3: error: 'func.return' op has 0 operands
// ALLOWED: error: 'func.return' op
func.func @broken() -> i32 {
  return
}

// -----

// CHECK: func private @same_name(i32)
func.func private @same_name(i32)
