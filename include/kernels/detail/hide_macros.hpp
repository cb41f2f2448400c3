// Sets aside the macros of windows.h whose names we use. Every public header includes this first and
// restore_macros.hpp last, so neither has an include guard.
#pragma push_macro("min")
#undef min
#pragma push_macro("max")
#undef max
#pragma push_macro("small")
#undef small
#pragma push_macro("near")
#undef near
#pragma push_macro("far")
#undef far
