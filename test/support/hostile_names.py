"""A module whose names and locations would run in a page or a terminal that took them for more than text."""

MARKUP = "</script><img src=x onerror=document.title=1><!--[bold]{{7*7}}"
_NAME = MARKUP + r"\1B[2J"
HOSTILE_MODULE = f"""
sdy.mesh @mesh = <["{_NAME}"=4]>
func.func @main(
    %a: tensor<64x64xf32> {{sdy.sharding = #sdy.sharding<@mesh, [{{"{_NAME}"}}, {{}}]>}} loc("{_NAME}")
) -> tensor<64x64xf32> {{
  %0 = stablehlo.custom_call @"{_NAME}"(%a) : (tensor<64x64xf32>) -> tensor<64x64xf32> loc("{_NAME}.py":1:1)
  return %0 : tensor<64x64xf32>
}}
"""
