// RUN: shardfold-opt %s --split-input-file --sdy-basic-propagate --verify-diagnostics

// expected-note @below {{see existing symbol definition here}}
func.func private @twice()
func.func private @twice()
// expected-error-re @-1 {{redefinition of {{[[:alpha:]]+}} named 'twice'}}

// -----

func.func @placeless() -> i32 {
  // expected-error @unknown {{has 0 operands}}
  return loc(unknown)
}

// -----

sdy.mesh @mesh = <["x"=2]>

func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  %y = stablehlo.custom_call @mystery(%x) : (tensor<8xf32>) -> tensor<8xf32>  // expected-warning {{mystery}}
  return %y : tensor<8xf32>
}
