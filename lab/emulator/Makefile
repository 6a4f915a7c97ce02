# make OUT=DIRECTORY
CXXFLAGS = -std=c++17 -O2 -ftree-vectorize -Wall -Wextra -Werror -fPIC -fvisibility=hidden -fno-strict-aliasing -pthread
# -Bsymbolic keeps the emulator's calls to itself from reaching a CUDA runtime that the process has loaded too.
LINK = $(CXX) -shared -pthread -Wl,-Bsymbolic,--no-undefined,-soname,$(@F) $^ -o $@
DRIVER = allreduce attach devices launch memory node releases streams

all: $(OUT)/libcuda.so.1 $(OUT)/libnvidia-ml.so.1 $(OUT)/nvidia-smi

$(OUT)/libcuda.so.1: $(DRIVER:%=$(OUT)/%.o)
	$(LINK)

$(OUT)/libnvidia-ml.so.1: $(OUT)/node.o $(OUT)/nvml.o
	$(LINK)

$(OUT)/nvidia-smi: nvidia-smi
	install $< $@

$(OUT)/%.o: %.cc $(wildcard *.h)
	$(CXX) $(CXXFLAGS) -c $< -o $@

.INTERMEDIATE: $(DRIVER:%=$(OUT)/%.o) $(OUT)/nvml.o
