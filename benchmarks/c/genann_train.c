/* Trains a network of MNIST's shape with genann, whose own examples have at most a dozen neurons. */
#include <stdio.h>
#include <stdlib.h>

#include "genann.h"

enum { INPUTS = 784, HIDDEN = 256, OUTPUTS = 10, SAMPLES = 100, EPOCHS = 60 };
static double inputs[SAMPLES][INPUTS], wanted[SAMPLES][OUTPUTS];

int main(void) {
  genann *network = genann_init(INPUTS, 2, HIDDEN, OUTPUTS);
  for (int sample = 0; sample < SAMPLES; sample++) {
    for (int i = 0; i < INPUTS; i++) inputs[sample][i] = rand() % 100 / 400.0;
    wanted[sample][sample % OUTPUTS] = 1;
  }
  for (int step = 0; step < EPOCHS * SAMPLES; step++)
    genann_train(network, inputs[step % SAMPLES], wanted[step % SAMPLES], 0.02);
  for (int sample = 0; sample < 5; sample++) printf("%.4f\n", genann_run(network, inputs[sample])[sample]);
}
