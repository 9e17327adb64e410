/* Continues a prompt of token ids greedily, with the library that export.py writes.
 *
 *   cc -I. generate.c ./model.so -o generate
 *   ./generate 20 504 3575 282 4649 314
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void check(int status) {
  if (status) {
    fprintf(stderr, "%s\n", model_error(status));
    exit(1);
  }
}

static int64_t most_likely(const float *logits) {
  int64_t best = 0;
  for (int64_t token = 1; token < model_decode_logits_count; token++)
    if (logits[token] > logits[best]) best = token;
  return best;
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s NEW_TOKENS TOKEN...\n", argv[0]);
    return 2;
  }
  int64_t wanted = atoll(argv[1]), length = argc - 2, position = 0, prompt[length];
  for (int64_t n = 0; n < length; n++) prompt[n] = atoll(argv[n + 2]);

  static float logits[model_decode_logits_count];
  model_context *context;
  check(model_context_create(&context));
  check(model_prefill(context, prompt, length, &position, logits));
  for (position = length; wanted > 0; position++) {
    int64_t token = most_likely(logits);
    printf("%" PRId64 "\n", token);
    if (--wanted) check(model_decode(context, &token, &position, logits));
  }
  model_context_free(context);
  return 0;
}
