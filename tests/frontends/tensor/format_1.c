/* A library of format 1, as its callers see it. Users keep such libraries, so this file must never change. */
#include <stdint.h>
#include <stdlib.h>

const char lowtide_manifest[] =
    "{\"format\": 1, \"prefix\": \"old\", \"has_context\": true, \"has_signs\": false, "
    "\"functions\": {\"step\": {\"symbol\": \"old_step\", "
    "\"inputs\": {\"x\": {\"dtype\": \"float32\", \"shape\": [null, 2]}, "
    "\"scale\": {\"dtype\": \"float32\", \"shape\": null}}, "
    "\"outputs\": {\"y\": {\"dtype\": \"float32\", \"shape\": [null, 2]}, "
    "\"calls\": {\"dtype\": \"int64\", \"shape\": [1]}}}}}";

typedef struct { int64_t calls; } old_context;
typedef struct { float *data; int64_t shape[2]; } old_step_y;

int old_lowtide_status(void) { return 0; }
const char *old_error(int status) { return status == 7 ? "too many rows" : "no error"; }
int old_context_create(old_context **context) { return (*context = calloc(1, sizeof **context)) ? 0 : -2; }
void old_context_free(old_context *context) { free(context); }

int old_step(old_context *context, const float *x, int64_t x_size0, float scale, old_step_y *y, int64_t *calls) {
  if (x_size0 > 3) return 7;
  *y = (old_step_y){malloc(2 * x_size0 * sizeof(float)), {x_size0, 2}};
  for (int64_t n = 0; n < 2 * x_size0; n++) y->data[n] = scale * x[n];
  *calls = ++context->calls;
  return 0;
}
