// Cases that use cuSPARSE, cuSOLVER and cuFFT.
#include <cufft.h>
#include <cusolverDn.h>
#include <cusparse.h>

#include "frame.cuh"

template <class T>
T* upload(const std::vector<T>& host) {
  T* onDevice = (T*)newDevice(host.size() * sizeof(T));
  CK(cudaMemcpy(onDevice, host.data(), host.size() * sizeof(T), UP));
  return onDevice;
}

// A band matrix in CSR form.
struct Band {
  static constexpr int n = 1 << 18, width = 8, nonzeros = n * width;
  int *offsets, *columns;
  float* values = upload(std::vector<float>(nonzeros, 1.f / width));
  Band() {
    std::vector<int> starts(n + 1), indices(nonzeros);
    for (int row = 0; row <= n; ++row) starts[row] = row * width;
    for (int k = 0; k < nonzeros; ++k) indices[k] = std::min(k / width, n - width) + k % width;
    offsets = upload(starts), columns = upload(indices);
  }
};

// An adjoint solver transposes its Jacobian in each step, in a buffer sized and allocated as the samples do.
void transposeJacobian(bool fixed) {
  Band a, t;
  cusparseHandle_t handle;
  CK(cusparseCreate(&handle));
  auto transpose = [&](auto call, auto last) {
    CK(call(handle, a.n, a.n, a.nonzeros, a.values, a.offsets, a.columns, t.values, t.offsets, t.columns,
            CUDA_R_32F, CUSPARSE_ACTION_NUMERIC, CUSPARSE_INDEX_BASE_ZERO, CUSPARSE_CSR2CSC_ALG1, last));
  };
  size_t bytes;
  transpose(cusparseCsr2cscEx2_bufferSize, &bytes);
  Scratch buffer(fixed, bytes);
  char* state = newDevice(WIDE);
  measure(15, [&](int) {
    hostWork(400);
    wide(state, 350);
    buffer.use([&](char* scratch) { transpose(cusparseCsr2cscEx2, (void*)scratch); });
  });
}

// A filter's helper makes a cuSOLVER handle for each Cholesky factorisation.
void factoriseCovariance(bool fixed) {
  const int n = 512;
  std::vector<float> identity(n * n);
  for (int i = 0; i < n; ++i) identity[i * n + i] = 1;
  float* covariance = upload(identity);
  auto create = [] {
    cusolverDnHandle_t handle;
    CK(cusolverDnCreate(&handle));
    return handle;
  };
  PerUse<cusolverDnHandle_t> solver(fixed, create, [](auto handle) { CK(cusolverDnDestroy(handle)); });
  int floats, *info = (int*)newDevice(sizeof(int));
  solver.use([&](auto handle) {
    CK(cusolverDnSpotrf_bufferSize(handle, CUBLAS_FILL_MODE_LOWER, n, covariance, n, &floats));
  });
  float* workspace = (float*)newDevice(floats * sizeof(float) + KiB);
  char* ensemble = newDevice(WIDE);
  measure(10, [&](int) {
    wide(ensemble, 300);
    solver.use([&](auto handle) {
      CK(cusolverDnSpotrf(handle, CUBLAS_FILL_MODE_LOWER, n, covariance, n, workspace, floats, info));
    });
  });
}

// Healthy: a split-step solver keeps its plan, and reads one number back every tenth step.
void splitStep(bool) {
  const int n = 4096;
  const size_t bytes = sizeof(cufftComplex) * n * n;
  auto* wave = (cufftComplex*)newDevice(bytes);
  CK(cudaMemset(wave, 0, bytes));
  cufftHandle plan;
  CK(cufftPlan2d(&plan, n, n, CUFFT_C2C));
  measure(30, [&](int i) {
    for (int direction : {CUFFT_FORWARD, CUFFT_INVERSE}) {
      CK(cufftExecC2C(plan, wave, wave, direction));
      launch(wave, bytes, 100);
    }
    float norm;
    if (i % 10 == 9) CK(cudaMemcpy(&norm, wave, sizeof norm, DOWN));
  });
  CK(cufftDestroy(plan));
}

// Healthy: power iteration whose descriptors, which live on the host, are made for each product.
void powerIteration(bool) {
  Band a;
  float *x = upload(std::vector<float>(a.n, 1)), *y = upload(std::vector<float>(a.n, 1));
  const float one = 1, zero = 0;
  char *buffer = newDevice(WIDE), *basis = newDevice(WIDE);
  cusparseHandle_t handle;
  cusparseSpMatDescr_t matrix;
  CK(cusparseCreate(&handle));
  CK(cusparseCreateCsr(&matrix, a.n, a.n, a.nonzeros, a.offsets, a.columns, a.values, CUSPARSE_INDEX_32I,
                       CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
  measure(40, [&](int) {
    cusparseDnVecDescr_t in, out;
    CK(cusparseCreateDnVec(&in, a.n, x, CUDA_R_32F));
    CK(cusparseCreateDnVec(&out, a.n, y, CUDA_R_32F));
    auto multiply = [&](auto call, auto last) {
      CK(call(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, &one, matrix, in, &zero, out, CUDA_R_32F,
              CUSPARSE_SPMV_ALG_DEFAULT, last));
    };
    size_t bytes;
    multiply(cusparseSpMV_bufferSize, &bytes);
    CK(bytes > WIDE);
    multiply(cusparseSpMV, (void*)buffer);
    wide(basis, 400);
    CK(cusparseDestroyDnVec(in));
    CK(cusparseDestroyDnVec(out));
    std::swap(x, y);
  });
}

int main(int argc, char** argv) {
  return dispatch(argc, argv, {{"transpose-jacobian", transposeJacobian}, {"factorise-covariance", factoriseCovariance},
                               {"split-step", splitStep}, {"power-iteration", powerIteration}});
}
