// Memory, streams, events and generators: the interfaces that c10 asks of any accelerator.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/empty.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <cstring>

#include "queue.h"

namespace simgpu {
namespace {

thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kDeviceCount> current_stream{};

c10::DeviceIndex resolve(c10::DeviceIndex index) { return index < 0 ? current_device : index; }

struct Allocator final : c10::Allocator {
  explicit Allocator(bool pinned) : pinned(pinned) {}
  static void release(void* memory) { Queue::instance().release(memory); }
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = Queue::instance().allocate(bytes, pinned);
    return {memory, memory, release,
            pinned ? c10::Device(c10::kCPU) : c10::Device(kDeviceType, current_device)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool pinned;
};

struct Generator final : c10::GeneratorImpl {
  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}
  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  uint64_t get_offset() const override { return state[1]; }
  uint64_t current_seed() const override { return state[0]; }
  uint64_t seed() override { return state[0]; }
  void set_state(const c10::TensorImpl& bytes) override {
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(state.data(), bytes.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto bytes = at::empty({sizeof state}, at::kByte);
    std::memcpy(bytes.data_ptr(), state.data(), sizeof state);
    return bytes.getIntrusivePtr();
  }
  Generator* clone_impl() const override {
    auto* copy = new Generator(device().index());
    copy->state = state;
    return copy;
  }
  std::array<uint64_t, 2> state{1, 0};  // Seed and offset.
};

const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto* generators =
      new std::array{at::make_generator<Generator>(0), at::make_generator<Generator>(1),
                     at::make_generator<Generator>(2), at::make_generator<Generator>(3)};
  return generators->at(resolve(index));
}

// An event is a queue position. All streams of all devices share the one queue.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  static uint64_t position(void* event) { return reinterpret_cast<uintptr_t>(event); }

  c10::DeviceType type() const override { return kDeviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDeviceCount; }
  c10::Device getDevice() const override { return {kDeviceType, current_device}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = resolve(device.index());
  }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < kDeviceCount, "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const auto previous = getDevice();
    setDevice(device);
    return previous;
  }
  c10::Stream getStream(c10::Device device) const override {
    const auto index = resolve(device.index());
    return c10::Stream(c10::Stream::UNSAFE, {kDeviceType, index}, current_stream.at(index));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, {kDeviceType, resolve(device.index())});
  }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return c10::Stream(c10::Stream::UNSAFE, {kDeviceType, resolve(device.index())}, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const auto previous = getStream(stream.device());
    current_stream.at(previous.device_index()) = stream.id();
    return previous;
  }
  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the handle is the position itself.
    *event = reinterpret_cast<void*>(Queue::instance().launch("event"));
  }
  void block(void*, const c10::Stream&) const override { Queue::instance().throw_if_dead(); }
  bool queryEvent(void* event) const override {
    return Queue::instance().has_drained(position(event));
  }
  void synchronizeEvent(void* event) const override { Queue::instance().wait(position(event)); }
  void synchronizeStream(const c10::Stream&) const override { Queue::instance().wait(); }
  void synchronizeDevice(c10::DeviceIndex) const override { Queue::instance().wait(); }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void* data) const override { return Queue::instance().is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* allocator = new Allocator(true);
    return allocator;
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<Generator>(resolve(index));
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    const auto previous = Guard().exchangeDevice(storage.device());
    auto memory = storage.allocator()->allocate(bytes);
    Guard().setDevice(previous);
    std::memcpy(memory.get(), storage.data(), std::min(bytes, storage.nbytes()));
    storage.set_data_ptr_noswap(std::move(memory));
    storage.set_nbytes(bytes);
  }
};

auto& state_of(c10::GeneratorImpl* generator) { return static_cast<Generator*>(generator)->state; }
auto& default_state(int device) {
  return state_of(default_generator(device).unsafeGetGeneratorImpl());
}

const bool registered = [] {
  c10::register_privateuse1_backend("simgpu");
  c10::SetAllocator(kDeviceType, new Allocator(false));
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace

uint64_t next_kernel_seed(c10::GeneratorImpl* generator, c10::DeviceIndex device) {
  auto& [seed, offset] = generator ? state_of(generator) : default_state(device);
  return seed * 0x9E3779B97F4A7C15 + (offset += 4);
}

extern "C" void simgpu_get_rng(int device, void* state) {
  std::memcpy(state, default_state(device).data(), 16);
}

extern "C" void simgpu_set_rng(int device, const void* state) {
  std::memcpy(default_state(device).data(), state, 16);
}

}  // namespace simgpu
