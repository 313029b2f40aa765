// Package cpuid describes, in short words, what a host's processor gives a guest, and
// tells whether memory that was saved on one host can resume on another.
//
// A word is a vendor like "GenuineIntel", an instruction like "avx2", or the value of a
// CPUID register like "cpuid.7.0.ebx=0xd19f4fbb", whose leaf and subleaf are in hexadecimal.
// Words are stored with saved memory, so their spelling is fixed.
package cpuid
