/* A program reaches a library's thread-local data by the initial-exec model, however the library was compiled. */
extern __thread char thread_data[];

char first_thread_byte(void) { return thread_data[0]; }
