#include <stdio.h>

#include <attnjit/attnjit.h>

int main(void) {
  attnjit_runtime* runtime = NULL;
  const attnjit_forward_args args = {.size = sizeof args};
  if (attnjit_runtime_create(NULL, &runtime) != ATTNJIT_OK) return 1;
  if (attnjit_forward(runtime, &args, NULL) != ATTNJIT_OK) puts(attnjit_last_error()->message);
  attnjit_runtime_destroy(runtime);
  return 0;
}
