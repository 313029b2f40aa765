// Package packs stores the contents of images' files, each once.
//
// A pack is a sparse file with a fixed place for each of a list of contents, its
// index. A root is an EROFS filesystem whose files point into a few packs, followed
// by a [Description] of which contents it uses. A machine gets both as devices.
//
// A content is stored while a root or a [Claim] uses it, and otherwise its place is
// a hole. The store keeps a hard link to every root, and takes one as unused once that
// is its last name. So a root keeps its contents wherever it is: in an image, a capture or a machine.
//
// A guest's root can read all of its packs. So each pack belongs to a [Pool], whose
// images alone point into it, and other users' machines get [Store.CopyVisible].
//
// Nothing records what a pack holds. A content counts as there once its bytes have been seen to match its hash.
//
// It is implementation, and no part of Warren's Go API.
package packs
