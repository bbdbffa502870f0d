// Lets Ctrl-C end an allocation that waits.
//
// Python cannot be asked. Its handlers need the GIL, which another thread may hold while it waits
// for a lock that this allocation's callers have. And they run only on the main thread, whereas a
// backward pass allocates on autograd's. So SIGINT is counted on its way to them.
#pragma once

#include <gpucache.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <optional>

namespace gpucache_torch {

// While any exists, the handler that the program has for SIGINT is called through ours.
class SigintWatch {
  public:
    SigintWatch() {
        const std::lock_guard lock(mutex_);
        if (watches_++ > 0)
            return;
        struct sigaction action = current_action();
        if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
            action.sa_sigaction == on_signal)
            return;
        original_ = action;
        action.sa_sigaction = on_signal;
        action.sa_flags |= SA_SIGINFO;
        sigaction(SIGINT, &action, nullptr);
    }

    SigintWatch(const SigintWatch &) = delete;
    SigintWatch &operator=(const SigintWatch &) = delete;

    // A handler that the program has set meanwhile stays.
    ~SigintWatch() {
        const std::lock_guard lock(mutex_);
        if (--watches_ == 0 && current_action().sa_sigaction == on_signal)
            sigaction(SIGINT, &original_, nullptr);
    }

    bool has_seen_one() const {
        return signals_ != signals_at_start_;
    }

  private:
    static struct sigaction current_action() {
        struct sigaction action = {};
        sigaction(SIGINT, nullptr, &action);
        return action;
    }

    static void on_signal(int number, siginfo_t *info, void *context) {
        if (original_.sa_flags & SA_SIGINFO)
            original_.sa_sigaction(number, info, context);
        else
            original_.sa_handler(number);
        signals_++;
    }

    static inline std::mutex mutex_;
    static inline unsigned watches_;
    static inline struct sigaction original_;
    static inline std::atomic<unsigned> signals_;
    const unsigned signals_at_start_ = signals_;
};

// While it lives, this thread's waits are an allocation's.
class Interruptible {
  public:
    using ShouldStop = int (*)(void *context);

    // `for_others`, if not null, is asked about all other waits. Returns gpucache's result.
    static int install(ShouldStop for_others) {
        for_others_ = for_others;
        return gpucache_set_interrupt(should_stop, nullptr);
    }

    Interruptible() {
        current_ = this;
    }

    Interruptible(const Interruptible &) = delete;
    Interruptible &operator=(const Interruptible &) = delete;

    ~Interruptible() {
        current_ = nullptr;
    }

  private:
    // About half a second. A program's handler may only ask for a checkpoint, so a miss that is
    // merely slow must not fail.
    static constexpr unsigned POLLS_MIN = 10;

    static int should_stop(void *context) {
        if (!current_)
            return for_others_ && for_others_(context);
        if (!current_->watch_)
            current_->watch_.emplace();
        return ++current_->polls_ >= POLLS_MIN && current_->watch_->has_seen_one();
    }

    static inline ShouldStop for_others_;
    static inline thread_local Interruptible *current_;
    std::optional<SigintWatch> watch_;
    unsigned polls_ = 0;
};

} // namespace gpucache_torch
