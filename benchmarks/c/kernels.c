// Loop nests as applications have them: flat pointers, sizes known only at run time, no `restrict`.

#include <math.h>
#include <stddef.h>
#include <stdint.h>

static inline int clamp(int x, int low, int high) { return x < low ? low : x > high ? high : x; }

void convolve(int height, int width, int size, const float *image, const float *weights, float *out) {
  for (int y = 0; y <= height - size; y++)
    for (int x = 0; x <= width - size; x++) {
      float sum = 0;
      for (int dy = 0; dy < size; dy++)
        for (int dx = 0; dx < size; dx++)
          sum += image[(y + dy) * width + x + dx] * weights[dy * size + dx];
      out[y * width + x] = sum;
    }
}

void box_blur(int height, int width, const uint8_t *image, uint8_t *out) {
  for (int y = 0; y < height; y++)
    for (int x = 0; x < width; x++) {
      int sum = 0;
      for (int dy = -2; dy <= 2; dy++)
        for (int dx = -2; dx <= 2; dx++)
          sum += image[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
      out[y * width + x] = sum / 25;
    }
}

void sobel(int height, int width, const float *image, float *out) {
  for (int y = 1; y < height - 1; y++)
    for (int x = 1; x < width - 1; x++) {
      const float *p = image + y * width + x;
      float across = p[1 - width] + 2 * p[1] + p[1 + width] - p[-1 - width] - 2 * p[-1] - p[width - 1];
      float down = p[width - 1] + 2 * p[width] + p[width + 1] - p[-width - 1] - 2 * p[-width] - p[1 - width];
      out[y * width + x] = sqrtf(across * across + down * down);
    }
}

void dilate(int height, int width, int radius, const uint8_t *image, uint8_t *out) {
  for (int y = radius; y < height - radius; y++)
    for (int x = radius; x < width - radius; x++) {
      uint8_t most = 0;
      for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
          if (image[(y + dy) * width + x + dx] > most) most = image[(y + dy) * width + x + dx];
      out[y * width + x] = most;
    }
}

void smooth_rows(int height, int width, float rate, const float *image, float *out) {
  for (int y = 0; y < height; y++) {
    float level = image[y * width];
    for (int x = 0; x < width; x++) {
      level += rate * (image[y * width + x] - level);
      out[y * width + x] = level;
    }
  }
}

void fir(size_t count, size_t taps, const float *signal, const float *weights, float *out) {
  for (size_t i = 0; i < count; i++) {
    float sum = 0;
    for (size_t k = 0; k < taps; k++) sum += signal[i + k] * weights[k];
    out[i] = sum;
  }
}

void euclidean_distances(int n, int m, int features, const float *x, const float *y, float *out) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      float sum = 0;
      for (int k = 0; k < features; k++) {
        float difference = x[i * features + k] - y[j * features + k];
        sum += difference * difference;
      }
      out[i * m + j] = sqrtf(sum);
    }
}

void manhattan_distances(int n, int m, int features, const double *x, const double *y, double *out) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      out[i * m + j] = 0;
      for (int k = 0; k < features; k++) out[i * m + j] += fabs(x[i * features + k] - y[j * features + k]);
    }
}

void dense_layer(size_t batch, size_t inputs, size_t outputs, const float *x, const float *weights, const float *bias,
                 float *out) {
  for (int i = 0; i < batch; i++)
    for (int j = 0; j < outputs; j++) {
      float sum = bias[j];
      for (int k = 0; k < inputs; k++) sum += x[i * inputs + k] * weights[j * inputs + k];
      out[i * outputs + j] = sum > 0 ? sum : 0;
    }
}

void gravity(int n, const float *x, const float *y, const float *mass, float *pull_x, float *pull_y) {
  for (int i = 0; i < n; i++) {
    float ax = 0, ay = 0;
    for (int j = 0; j < n; j++) {
      float dx = x[j] - x[i], dy = y[j] - y[i], square = dx * dx + dy * dy + 0.01f;
      float strength = mass[j] / (square * sqrtf(square));
      ax += dx * strength;
      ay += dy * strength;
    }
    pull_x[i] = ax;
    pull_y[i] = ay;
  }
}

void standardize_columns(int rows, int columns, const float *table, float *out) {
  for (int c = 0; c < columns; c++) {
    float mean = 0, variance = 0;
    for (int r = 0; r < rows; r++) mean += table[r * columns + c];
    mean /= rows;
    for (int r = 0; r < rows; r++) variance += (table[r * columns + c] - mean) * (table[r * columns + c] - mean);
    for (int r = 0; r < rows; r++) out[r * columns + c] = (table[r * columns + c] - mean) / sqrtf(variance / rows);
  }
}

void transpose(int rows, int columns, const float *in, float *out) {
  for (int r = 0; r < rows; r++)
    for (int c = 0; c < columns; c++) out[c * rows + r] = in[r * columns + c];
}

void copy_columns(int rows, int columns, int in_stride, int out_stride, const double *in, double *out) {
  for (int c = 0; c < columns; c++)
    for (int r = 0; r < rows; r++) out[r * out_stride + c] = in[r * in_stride + c];
}

void to_planes(int height, int width, const uint8_t *pixels, float *planes) {
  for (int c = 0; c < 3; c++)
    for (int y = 0; y < height; y++)
      for (int x = 0; x < width; x++) planes[(c * height + y) * width + x] = pixels[(y * width + x) * 3 + c] / 255.0f;
}
