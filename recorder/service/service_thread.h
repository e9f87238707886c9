#pragma once

#include "recorder/recording.h"

// A thread that serves the collector while the job's own threads do not. A job needs it in two
// cases: its device has died and it has caught the error, or it is a rank whose state must be
// rescued because another rank has failed. The thread sleeps until a request comes.
namespace torchrepro::recorder {

// Starts the thread unless it runs already, and sends its socket through `collector_socket`. Any
// thread may call this function, with or without the recording's lock.
void start_service_thread(int collector_socket, Recording& recording);

// Starts another thread, which serves this socket until the collector is done with the socket.
void serve_on_new_thread(Descriptor socket, Recording& recording);

// Waits until the collector needs nothing more from the thread, and then ends the thread. The
// caller must not hold the GIL.
void stop_service_thread();

// Forgets a thread whose collector has ended.
void forget_service_thread();

// Forgets the thread in a forked child, which has inherited only the thread's socket.
void forget_service_thread_in_child();

}  // namespace torchrepro::recorder
