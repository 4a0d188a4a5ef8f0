// norm(x + dropout(branch)) in one pass over each row. The branch or the norm may be absent.
#pragma once
#include "vectors.h"

struct Residual {
  Index rows, size, threshold;  // an element is kept if its draw is at least `threshold`
  double scale, epsilon;
  void *x, *branch, *out;  // backward, all three are gradients
  int16_t* draws;
  float *gain, *shift;
  void* normalised;  // saved for the backward pass, like `inverse_std`
  float* inverse_std;
  float* sums;  // [BLOCKS, 2, size]: partial gradients of the gain and the shift
};

// Sums over a fixed number of blocks do not depend on how threads share them.
constexpr Index BLOCKS = 16;

inline Vec dropout(const Residual& job, Vec v, Index at) {
  if (!job.draws) return v;
  Ints draws = __builtin_convertvector(read<Shorts>(job.draws + at), Ints);
  return draws >= int32_t(job.threshold) ? v * float(job.scale) : Vec{};
}

template <class T>
inline void residual_forward(const Residual& job, Index r, float* row) {
  const Index n = job.size, start = r * n;
  T *x = (T*)job.x + start, *out = (T*)job.out + start;
  Vec sums = {}, squares = {};
  for (Index i = 0; i < n; i += LANES) {
    Vec v = load(x + i);
    if (job.branch) v += dropout(job, load((T*)job.branch + start + i), start + i);
    store(row + i, v);
    sums += v;
  }
  if (!job.gain) return convert(out, row, n);
  const float mean = total(sums) / n;
  for (Index i = 0; i < n; i += LANES) squares += (load(row + i) - mean) * (load(row + i) - mean);
  const float inverse = 1 / std::sqrt(total(squares) / n + float(job.epsilon));
  job.inverse_std[r] = inverse;
  for (Index i = 0; i < n; i += LANES) {
    Vec v = (load(row + i) - mean) * inverse;
    store((T*)job.normalised + start + i, v);
    store(out + i, v * load(job.gain + i) + load(job.shift + i));
  }
}

template <class T>
inline void residual_backward(const Residual& job, Index r, float* row, float* sums) {
  const Index n = job.size, start = r * n;
  convert(row, (T*)job.out + start, n);
  if (job.gain) {
    const T* normalised = (T*)job.normalised + start;
    Vec plain = {}, weighted = {};
    for (Index i = 0; i < n; i += LANES) {
      Vec grad = load(row + i), v = load(normalised + i);
      store(sums + i, load(sums + i) + grad * v);
      store(sums + n + i, load(sums + n + i) + grad);
      grad *= load(job.gain + i);
      store(row + i, grad);
      plain += grad, weighted += grad * v;
    }
    const float mean = total(plain) / n, slope = total(weighted) / n;
    for (Index i = 0; i < n; i += LANES)
      store(row + i, (load(row + i) - mean - load(normalised + i) * slope) * job.inverse_std[r]);
    convert((T*)job.x + start, row, n);
  }
  if (job.branch)
    for (Index i = 0; i < n; i += LANES)
      store((T*)job.branch + start + i, dropout(job, load(row + i), start + i));
}

template <class T>
void residual(const Residual& job, bool backward, int threads) {
#pragma omp parallel for num_threads(threads) schedule(static)
  for (Index block = 0; block < BLOCKS; block++) {
    std::vector<float> row(job.size);
    for (Index r = block * job.rows / BLOCKS; r < (block + 1) * job.rows / BLOCKS; r++)
      if (backward)
        residual_backward<T>(job, r, row.data(), job.sums + block * 2 * job.size);
      else
        residual_forward<T>(job, r, row.data());
  }
}
