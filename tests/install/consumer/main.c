#include <stdio.h>
#include <stdlib.h>

#include <attnjit/attnjit.h>

/* The last error must outlive main(). */
static void report(void) { puts(attnjit_last_error()->remedy); }

int main(void) {
  atexit(report);
  attnjit_runtime* runtime = NULL;
  const attnjit_forward_args args = {.size = sizeof args};
  if (attnjit_runtime_create(NULL, &runtime) != ATTNJIT_OK) return 1;
  if (attnjit_forward(runtime, &args, NULL) != ATTNJIT_OK) puts(attnjit_last_error()->message);
  attnjit_runtime_destroy(runtime);
  return 0;
}
