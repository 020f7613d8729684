template <class T>
constexpr Conversions<T> kConversions{convert<T, Real<T>>, convert<Real<T>, T>};
