typedef MPI_Aint Aint;
typedef MPI_Fint Fint;
typedef MPI_Offset Offset;

typedef void User_function(const void *invec, void *inoutvec, int len, const Datatype &datatype);

/* The standard and Open MPI have these return nothing, and MPICH an error code. Register_datarep takes either. */
#ifdef TUTTI_CXX_MPICH_LAYOUT
typedef int Datarep_conversion_function(void *, Datatype &, int, void *, Offset, void *);
typedef int Datarep_extent_function(const Datatype &, Aint &, void *);
#else
typedef void Datarep_conversion_function(void *, Datatype &, int, void *, Offset, void *);
typedef void Datarep_extent_function(const Datatype &, Aint &, void *);
#endif

/* An argument that is a callback in either language. */
template <class In_c, class In_cxx> struct C_or_cxx {
    C_or_cxx(In_c *function) : in_c(function), in_cxx(0) {}
    C_or_cxx(In_cxx *function) : in_c(0), in_cxx(function) {}
    In_c *in_c;
    In_cxx *in_cxx;
};

/* The same for a data representation's callbacks, which in C++ may or may not return a code. */
template <class In_c, class With_code, class Without_code> struct Datarep_callback {
    Datarep_callback(In_c *function) : in_c(function), with_code(0), without_code(0) {}
    Datarep_callback(With_code *function) : in_c(0), with_code(function), without_code(0) {}
    Datarep_callback(Without_code *function) : in_c(0), with_code(0), without_code(function) {}
    In_c *in_c;
    With_code *with_code;
    Without_code *without_code;
};

typedef Datarep_callback<MPI_Datarep_conversion_function, int(void *, Datatype &, int, void *, Offset, void *),
                         void(void *, Datatype &, int, void *, Offset, void *)>
    Any_conversion_function;
typedef Datarep_callback<MPI_Datarep_extent_function, int(const Datatype &, Aint &, void *),
                         void(const Datatype &, Aint &, void *)>
    Any_extent_function;

/* The code of the latest exception. It is Open MPI's extension. */
extern int mpi_errno;

/* A binary has its own copies of these functions, so the members are in the vendor's order. */
class Exception {
public:
    Exception(int code = MPI_SUCCESS);
    Exception(const Exception &other);
    Exception &operator=(const Exception &other);
    int Get_error_class() const;
    int Get_error_code() const;
    const char *Get_error_string() const;
    operator int() const { return error_code; }
#ifdef TUTTI_CXX_MPICH_LAYOUT
    virtual ~Exception();

protected:
    int error_code;
    char error_string[MPI_MAX_ERROR_STRING];
#else
    ~Exception();

protected:
    int error_code;
    char *error_string;
    int error_class;
#endif
};
