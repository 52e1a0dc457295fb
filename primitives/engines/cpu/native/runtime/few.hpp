// A vector of plain values that needs no allocation while they are few, as in nearly every call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>

namespace primitives {

template <class T, std::size_t Short = 8>
class Few {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Few() {}
  // The values are not initialised.
  explicit Few(std::size_t n) { resize(n); }
  explicit Few(std::span<const T> values) { append(values); }
  Few(std::initializer_list<T> values) { append(values); }
  Few(const Few& other) { append(other); }
  Few& operator=(const Few& other) {
    if (this != &other) size_ = 0, append(other);
    return *this;
  }
  ~Few() {
    if (data_ != short_) std::allocator<T>().deallocate(data_, capacity_);
  }

  std::size_t size() const { return size_; }
  bool empty() const { return !size_; }
  T* data() const { return data_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) const { return data_[i]; }
  T& back() const { return data_[size_ - 1]; }

  void resize(std::size_t n) {
    if (n > capacity_) grow(std::max(n, 2 * capacity_));
    size_ = n;
  }
  void push_back(T value) { resize(size_ + 1), back() = value; }
  void pop_back() { --size_; }
  void append(std::span<const T> values) {
    for (const T& value : values) push_back(value);
  }

 private:
  __attribute__((noinline)) void grow(std::size_t capacity) {
    T* const data = std::allocator<T>().allocate(capacity);
    std::copy_n(data_, size_, data);
    if (data_ != short_) std::allocator<T>().deallocate(data_, capacity_);
    data_ = data, capacity_ = capacity;
  }

  union {
    T short_[Short];
  };
  T* data_ = short_;
  std::size_t size_ = 0, capacity_ = Short;
};

}  // namespace primitives
