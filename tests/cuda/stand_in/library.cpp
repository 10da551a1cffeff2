// All three libraries are this one, under three names. As one unit it compiles quickest.

// A fortified `longjmp` refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "context.cpp"
#include "cublas.cpp"
#include "cublas_lt.cpp"
#include "graph.cpp"
#include "memory.cpp"
#include "module.cpp"
#include "nvrtc.cpp"
#include "stream.cpp"
#include "threads.cpp"
