/* Runs the model once on bytes of zero, and prints the start of its first output. */
#include <stdio.h>
#include <string.h>

#include "prefix_api.h"

int main(void) {
  if (!prefix_init()) return 1;

@zero_inputs@
  if (!prefix_invoke()) return 1;

  const prefix_output_0_t *output = (const prefix_output_0_t *)prefix_output(0);
  for (size_t at = 0; at < PREFIX_OUTPUT_0_ELEMENTS && at < 10; at++) {
#ifdef PREFIX_OUTPUT_0_SCALE
    printf("%g\n", (double)((output[at] - PREFIX_OUTPUT_0_ZERO_POINT) * PREFIX_OUTPUT_0_SCALE));
#else
    printf("%g\n", (double)output[at]);
#endif
  }
  return 0;
}
