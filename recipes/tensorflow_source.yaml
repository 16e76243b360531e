description: TensorFlow 1.15 for the GPU, built from source with Bazel in a job. An example to copy; this build has not been run
# Copy this file, and set `git` and `commit` to your fork, or replace them with `path`.
# Bazel downloads files during the build, so the job's node needs the network, or a --distdir in the first command.
conda: [python=3.7, pip, numpy<1.19, six, h5py<3]
pip: [protobuf<3.21]
framework: {name: tensorflow, version: 1.15.5}
# Compiling needs nvcc and the headers, which conda's CUDA 10.0 does not have. nvcc 10.0 needs GCC 7 or older.
cuda: modules
modules: [cuda/10.0, cudnn/7.4]
build:
  - name: tensorflow
    git: https://github.com/tensorflow/tensorflow
    commit: v1.15.5
    variant: optimised  # Or debug.
    conda: ["bazel>=0.24.1,<=0.26.1"]  # If the channel does not have these versions, load a module instead.
    pip: [wheel, setuptools, mock, future, keras-applications, keras-preprocessing]
    # Each of these answers a question of ./configure. Only CUDA is enabled.
    variables:
      TF_NEED_CUDA: 1
      TF_CUDA_COMPUTE_CAPABILITIES: 6.0,7.0,7.5
      TF_CUDA_CLANG: 0
      TF_NEED_TENSORRT: 0
      TF_NEED_ROCM: 0
      TF_NEED_OPENCL_SYCL: 0
      TF_NEED_MPI: 0
      TF_ENABLE_XLA: 0
      TF_SET_ANDROID_WORKSPACE: 0
      # Not -march=native, because the wheel may run on a different CPU from the one that built it.
      CC_OPT_FLAGS: -mavx
    variants:
      optimised: {BAZEL_FLAGS: --config=opt --config=cuda}
      debug: {BAZEL_FLAGS: --config=cuda --compilation_mode=dbg --strip=never}
    configure: TF_CUDA_PATHS=$CUDA_HOME,$CUDNN_HOME PYTHON_BIN_PATH=$(command -v python) ./configure
    commands:
      # By default Bazel writes its output in the home folder, but Bazel does not work on NFS.
      - bazel --batch --output_user_root="${TMPDIR:-/tmp}/bazel-$UID" build --jobs="$JOBS" $BAZEL_FLAGS
        //tensorflow/tools/pip_package:build_pip_package
      - bazel-bin/tensorflow/tools/pip_package/build_pip_package "$WHEEL_DIR"
    job: {cpus_per_task: 16, mem: 64G, time: 8:00:00}
