// Each object file has a fatbin, which is a list of images. One that is a cubin is an ELF file, whose section .nv.info
// lists attributes of its kernels.
#include "budget/cubin.hpp"

#include <cxxabi.h>
#include <elf.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string_view>

// liblz4 and libzstd are on every system that has CMake, but their headers are not.
extern "C" {
int LZ4_decompress_safe(const char* block, char* target, int bytes, int capacity);
std::size_t ZSTD_decompress(void* target, std::size_t capacity, const void* frame, std::size_t bytes);
}

namespace addnorm::bench {
namespace {

// NVIDIA does not document these two. They are as CUDA 12 and 13 write them.
constexpr std::string_view kFatbinStart{"\x50\xed\x55\xba\x01\x00\x10\x00", 8};  // The images' size follows.

struct Image {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t packed_bytes;
  std::array<std::uint32_t, 5> unused;
  std::array<std::uint64_t, 2> flags;
  std::uint64_t unpacked_bytes;
};

constexpr int kCubinKind = 2;
constexpr std::uint64_t kLz4Flag = 0x2000;
constexpr std::uint64_t kZstandardFlag = 0x8000;

struct Attribute {
  std::uint8_t format;
  std::uint8_t kind;
  std::uint16_t size;  // Of what follows, in the sized format.
};

struct SymbolValue {
  std::uint32_t symbol;
  std::int32_t value;
};

// As nvdisasm names them: EIFMT_SVAL, EIATTR_MIN_STACK_SIZE and EIATTR_REGCOUNT.
constexpr int kSizedFormat = 4;
constexpr int kStackBytes = 0x12;
constexpr int kRegisters = 0x2f;

template <class T>
T read(std::string_view bytes, std::size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) throw std::runtime_error("a cubin is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

std::string string_at(std::string_view table, std::size_t offset) {
  return std::string(table.substr(offset, table.find('\0', offset) - offset));
}

std::string demangle(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : name;
}

int architecture(const Elf64_Ehdr& header) {
  constexpr int kSecondByteSinceAbi = 8;
  return static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= kSecondByteSinceAbi ? 8 : 0) & 0xff);
}

void add_kernels(std::string_view cubin, const Elf64_Ehdr& header, Kernels& kernels) {
  const auto section = [&](std::size_t i) { return read<Elf64_Shdr>(cubin, header.e_shoff + i * header.e_shentsize); };
  std::map<std::string, Elf64_Shdr> sections;
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    sections[string_at(cubin.substr(section(header.e_shstrndx).sh_offset), section(i).sh_name)] = section(i);
  }
  // An absent section is empty.
  const auto contents = [&](const char* name) {
    return cubin.substr(sections[name].sh_offset, sections[name].sh_size);
  };

  const std::string_view info = contents(".nv.info");
  for (std::size_t offset = 0; offset < info.size();) {
    const auto attribute = read<Attribute>(info, offset);
    offset += sizeof attribute;
    if (attribute.format != kSizedFormat) continue;
    if (attribute.kind == kRegisters || attribute.kind == kStackBytes) {
      const auto [symbol, value] = read<SymbolValue>(info, offset);
      const std::string name =
          string_at(contents(".strtab"), read<Elf64_Sym>(contents(".symtab"), symbol * sizeof(Elf64_Sym)).st_name);
      KernelResources& kernel = kernels[demangle(name)];
      (attribute.kind == kRegisters ? kernel.registers : kernel.stack_bytes) = value;
      kernel.static_shared_bytes = static_cast<int>(sections[".nv.shared." + name].sh_size);
    }
    offset += attribute.size;
  }
}

std::string unpack(const Image& image, std::string_view bytes) {
  if ((image.flags[0] & (kLz4Flag | kZstandardFlag)) == 0) return std::string(bytes);
  bytes = bytes.substr(0, image.packed_bytes);
  std::string cubin(image.unpacked_bytes, '\0');
  const std::size_t size = (image.flags[0] & kLz4Flag) != 0
                               ? LZ4_decompress_safe(bytes.data(), cubin.data(), static_cast<int>(bytes.size()),
                                                     static_cast<int>(cubin.size()))
                               : ZSTD_decompress(cubin.data(), cubin.size(), bytes.data(), bytes.size());
  if (size != cubin.size()) throw std::runtime_error("a cubin cannot be unpacked");
  return cubin;
}

void add_images(std::string_view images, std::map<int, Kernels>& kernels) {
  while (!images.empty()) {
    const auto image = read<Image>(images, 0);
    if (image.header_bytes < sizeof image) throw std::runtime_error("a fatbin has an unknown format");
    if (image.kind == kCubinKind) {
      const std::string cubin = unpack(image, images.substr(image.header_bytes, image.padded_bytes));
      const auto header = read<Elf64_Ehdr>(cubin, 0);
      add_kernels(cubin, header, kernels[architecture(header)]);
    }
    images = images.substr(image.header_bytes + image.padded_bytes);
  }
}

}  // namespace

std::map<int, Kernels> read_kernels(const std::filesystem::path& library) {
  std::ostringstream file;
  if (!(file << std::ifstream(library, std::ios::binary).rdbuf())) {
    throw std::runtime_error("cannot read " + library.string());
  }
  const std::string_view bytes = file.view();
  std::map<int, Kernels> kernels;
  for (std::size_t at = bytes.find(kFatbinStart); at != std::string_view::npos; at = bytes.find(kFatbinStart, at)) {
    const auto size = read<std::uint64_t>(bytes, at + kFatbinStart.size());
    at += kFatbinStart.size() + sizeof size;
    add_images(bytes.substr(at, size), kernels);
  }
  return kernels;
}

}  // namespace addnorm::bench
