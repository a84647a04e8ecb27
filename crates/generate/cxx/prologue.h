#pragma GCC system_header

#include <stdio.h>

/* The bindings have constants with these names, which <stdio.h> defines as macros. So they become constants too, and
 * stay defined for code that asks. */
#if !defined(MPICH_IGNORE_CXX_SEEK) && !defined(OMPI_IGNORE_CXX_SEEK)
static const int tutti_seek_set = SEEK_SET, tutti_seek_cur = SEEK_CUR, tutti_seek_end = SEEK_END;
#undef SEEK_SET
#undef SEEK_CUR
#undef SEEK_END
static const int SEEK_SET = tutti_seek_set, SEEK_CUR = tutti_seek_cur, SEEK_END = tutti_seek_end;
#define SEEK_SET SEEK_SET
#define SEEK_CUR SEEK_CUR
#define SEEK_END SEEK_END
#endif

/* A source file gets integers that it can use as array sizes. MPICH's binaries import them from the library. */
#ifdef TUTTI_CXX_LIBRARY
#define TUTTI_CXX_CONSTANT extern const
#else
#define TUTTI_CXX_CONSTANT static const
#endif
