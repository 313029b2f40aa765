// Package warren holds the types and error classes that every part of Warren
// shares. Their JSON form is the API's, and it is also how the catalog stores
// them, so a field may be added but never renamed, retyped or removed.
package warren
