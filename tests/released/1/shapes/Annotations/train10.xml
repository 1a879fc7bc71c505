<annotation>
<filename>train10.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>19</xmin><ymin>14</ymin><xmax>47</xmax><ymax>56</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>78</xmin><ymin>5</ymin><xmax>104</xmax><ymax>39</ymax></bndbox></object>
</annotation>
