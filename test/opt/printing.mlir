// RUN: shardfold-opt %s --mlir-print-op-generic | filecheck %s --check-prefix=GENERIC
// GENERIC: "func.return"(

// RUN: shardfold-opt %s --mlir-print-debuginfo --mlir-print-local-scope | filecheck %s --check-prefix=PLACES
// PLACES: stablehlo.constant {{.*}} loc("{{.*}}printing.mlir":7:8)
func.func @main() -> tensor<4xi32> {
  %c = stablehlo.constant dense<[1, 2, 3, 4]> : tensor<4xi32>
  return %c : tensor<4xi32>
}

// What is elided can be read back.
// RUN: shardfold-opt %s --mlir-elide-elementsattrs-if-larger 3 | shardfold-opt --sdy-propagation-pipeline | filecheck %s --check-prefix=ELIDED
// ELIDED: dense_resource<__elided__> : tensor<4xi32>

// RUN: shardfold-opt %s --emit-bytecode -o %t.mlirbc
// RUN: not grep "dense<" %t.mlirbc
// RUN: shardfold-opt %t.mlirbc | filecheck %s --check-prefix=BYTECODE
// BYTECODE: dense<[1, 2, 3, 4]>

// RUN: shardfold-opt %s --cse --sdy-basic-propagate --mlir-print-ir-before=sdy-basic-propagate --mlir-print-ir-after-all --mlir-timing -o %t 2>&1 | filecheck %s --check-prefix=DUMPS
// DUMPS-NOT:  Before cse
// DUMPS:      IR Dump After cse
// DUMPS:      stablehlo.constant
// DUMPS:      IR Dump Before sdy-basic-propagate
// DUMPS:      IR Dump After sdy-basic-propagate
// DUMPS:      Execution time report
// DUMPS:      %)  Parser
// DUMPS:      %)  sdy-basic-propagate
// DUMPS:      (100.0%)  Total
