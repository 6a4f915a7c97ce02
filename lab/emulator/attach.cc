// libnccl has its own copy of the CUDA runtime, which speaks to a real driver through a closed interface. So, in this
// process's memory only, each of that copy's public functions becomes a jump to the emulator's.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>

#include "cuda.h"
#include "nccl.h"

namespace {
template <class T>
struct Table {
  const T *first, *last;
  const T* begin() const { return first; }
  const T* end() const { return last; }
};

// A library's file. It stays mapped, because refuse() prints names from it.
class Elf {
 public:
  explicit Elf(const char* path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    image = static_cast<char*>(mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0));
    close(file);
    auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
    sections.first = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
    sections.last = sections.first + header->e_shnum;
  }

  template <class T>
  Table<T> entries(const Elf64_Shdr& section) const {
    auto* first = reinterpret_cast<const T*>(image + section.sh_offset);
    return {first, first + section.sh_size / sizeof(T)};
  }

  const Elf64_Shdr& linked(const Elf64_Shdr& section) const { return sections.first[section.sh_link]; }

  const char* name(const Elf64_Shdr& symbols, const Elf64_Sym& symbol) const {
    return image + linked(symbols).sh_offset + symbol.st_name;
  }

  Table<Elf64_Shdr> sections;

 private:
  const char* image;
};

void overwrite(char* at, const void* bytes, size_t size, int protection) {
  char* page = at - uintptr_t(at) % getpagesize();
  if (mprotect(page, at + size - page, PROT_READ | PROT_WRITE | protection)) {
    SAY("it cannot change libnccl in memory: %s", strerror(errno));
    abort();
  }
  memcpy(at, bytes, size);
}

// x86-64 machine code.
struct __attribute__((packed)) Jump {
  uint8_t load_r11[2] = {0x49, 0xbb};
  void* target;
  uint8_t jump_to_r11[3] = {0x41, 0xff, 0xe3};
};
struct __attribute__((packed)) JumpWithArgument {
  uint8_t load_rdi[2] = {0x48, 0xbf};
  const char* argument;
  Jump jump;
};

int refuse(const char* name) {
  SAY("it has no %s", name);
  return NOT_SUPPORTED;
}

void redirect(char* function, size_t room, const char* name) {
  JumpWithArgument code;
  code.argument = name;
  if ((code.jump.target = exported(name))) {
    if (room >= sizeof code.jump) overwrite(function, &code.jump, sizeof code.jump, PROT_EXEC);
  } else if (room >= sizeof code) {
    code.jump.target = reinterpret_cast<void*>(refuse);
    overwrite(function, &code, sizeof code, PROT_EXEC);
  }
}

void take_over_runtime(const Elf& elf, const Elf64_Shdr& symbols, char* base) {
  for (const Elf64_Sym& symbol : elf.entries<Elf64_Sym>(symbols)) {
    const char* name = elf.name(symbols, symbol);
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) {
      if (strcmp(name, "ncclDevFuncRowToId")) continue;
      nccl.functions = reinterpret_cast<int*>(base + symbol.st_value);
      nccl.function_count = symbol.st_size / sizeof(int);
    } else if (symbol.st_value && !strncmp(name, "cuda", 4) && isupper(name[4])) {
      redirect(base + symbol.st_value, symbol.st_size, name);
    }
  }
}

// A soft-RoCE device has no PCI device in sysfs, and NCCL cannot place it without one. It gets its Ethernet port's.
char* realpath_with_soft_roce(const char* path, char* resolved) {
  char device[64], rest[64];
  if (char* found = realpath(path, resolved)) return found;
  if (sscanf(path, "/sys/class/infiniband/%63[^/]/%63s", device, rest) != 2 || strcmp(rest, "device")) return nullptr;
  std::string port;
  std::ifstream(std::string("/sys/class/infiniband/") + device + "/parent") >> port;
  // A virtio device sits one level below its PCI function.
  return realpath(("/sys/class/net/" + port + "/device/..").c_str(), resolved);
}

void take_over_realpath(const Elf& elf, const Elf64_Shdr& relocations, char* base) {
  const Elf64_Shdr& symbols = elf.linked(relocations);
  auto* replacement = realpath_with_soft_roce;
  for (const Elf64_Rela& relocation : elf.entries<Elf64_Rela>(relocations)) {
    size_t index = ELF64_R_SYM(relocation.r_info);
    if (!index) continue;
    const char* name = elf.name(symbols, elf.entries<Elf64_Sym>(symbols).first[index]);
    if (!strcmp(name, "realpath") || !strcmp(name, "__realpath_chk"))
      overwrite(base + relocation.r_offset, &replacement, sizeof replacement, PROT_NONE);
  }
}
}  // namespace

void* exported(const char* name) {
  static void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(self, name);
}

bool attach_to_nccl() {
  static std::mutex lock;
  std::lock_guard guard(lock);
  void* library = nccl.release ? nullptr : dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return true;
  int code;
  reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion"))(&code);
  const Release* release = find_release(code);
  if (!release) return false;

  link_map* loaded;
  dlinfo(library, RTLD_DI_LINKMAP, &loaded);
  Elf elf(loaded->l_name);
  char* base = reinterpret_cast<char*>(loaded->l_addr);
  for (const Elf64_Shdr& section : elf.sections) {
    if (section.sh_type == SHT_SYMTAB) take_over_runtime(elf, section, base);
    if (section.sh_type == SHT_RELA) take_over_realpath(elf, section, base);
  }
  if (!nccl.functions) {
    SAY("%s has been stripped of its symbols. Use NVIDIA's wheel.", loaded->l_name);
    return false;
  }
  nccl.release = release;
  return true;
}
