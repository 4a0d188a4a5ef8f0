// Turns logits, in place, into softmax(logits) - label_weight * one_hot(label).
#pragma once
#include "vectors.h"

struct SoftmaxError {
  Index rows, size;
  double label_weight;
  void* logits;
  int64_t* labels;
  float *nll, *label_logits;  // one of each per row
};

template <class T>
void softmax_error(const SoftmaxError& job, bool, int threads) {
#pragma omp parallel num_threads(threads)
  {
    std::vector<float> row(padded(job.size));
#pragma omp for schedule(static)
    for (Index r = 0; r < job.rows; r++) {
      T* logits = (T*)job.logits + r * job.size;
      convert(row.data(), logits, job.size);
      job.label_logits[r] = row[job.labels[r]];
      job.nll[r] = softmax<true>(row.data(), job.size) - job.label_logits[r];
      row[job.labels[r]] -= job.label_weight;
      convert(logits, row.data(), job.size);
    }
  }
}
