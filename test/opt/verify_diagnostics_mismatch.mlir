// RUN: not shardfold-opt %s --split-input-file --verify-diagnostics 2>&1 | filecheck %s

// CHECK: mismatch.mlir:7:3: error: unexpected error: 'func.return' op has 0 operands
// CHECK: mismatch.mlir:6:6: error: expected error "has 0 operands" was not produced
func.func @wrong_line() -> i32 {
  // expected-error @+2 {{has 0 operands}}
  return
}

// -----

// CHECK: mismatch.mlir:14:6: error: 'error' diagnostic emitted when expecting a 'warning'
func.func @wrong_severity() -> i32 {
  // expected-warning @below {{has 0 operands}}
  return
}

// -----

// CHECK: mismatch.mlir:21:1: error: unexpected note: see existing symbol definition here
func.func private @note_left_out()
func.func private @note_left_out()  // expected-error {{redefinition}}
